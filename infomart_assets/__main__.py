from infomart_assets.cli.main import main

main()
