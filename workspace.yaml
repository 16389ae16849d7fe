load_from:
  - python_module:
      module_name: infomart_assets.definitions
      location_name: infomart
