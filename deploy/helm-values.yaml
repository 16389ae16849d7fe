# Values for Dagster's Helm chart, version 1.13.27.
# Not run: no cluster has installed them. docs/scale-out.md gives the steps.

dagster-user-deployments:
  enabled: true
  deployments:
    - name: infomart
      image:
        repository: registry.example.com/infomart
        tag: "0.1.0"
        pullPolicy: IfNotPresent
      # Unlike dagsterApiGrpcArgs, this lets the UI reload the definitions when older data arrives.
      codeServerArgs: [--module-name, infomart_assets.definitions]
      port: 3030
      includeConfigInLaunchedRuns:
        enabled: true
      # INFOMART_PASSWORD_DATABASE, INFOMART_PASSWORD_SOURCE_<NAME> and the AWS_ variables.
      envSecrets:
        - name: infomart
      # The mart's home, which every run's pod mounts: the claim must be ReadWriteMany.
      volumes:
        - name: mart
          persistentVolumeClaim:
            claimName: infomart-home
      volumeMounts:
        - name: mart
          mountPath: /mart
      podSecurityContext:
        fsGroup: 1000

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: {cpu: "2", memory: 4Gi}
      runK8sConfig:
        jobSpecConfig:
          ttlSecondsAfterFinished: 600

# The mart's own database. Run CREATE SCHEMA dagster there first, and put the password in the
# secret dagster-postgresql-secret, under postgresql-password.
generatePostgresqlPasswordSecret: false
postgresql:
  enabled: false
  postgresqlHost: db.example.com
  postgresqlUsername: gim
  postgresqlDatabase: gim
  postgresqlScheme: postgresql+psycopg2
  postgresqlParams:
    options: -csearch_path=dagster

# As in dagster.yaml. The pool limit keeps maintenance and export from overlapping.
concurrency:
  enabled: true
  pools:
    defaultLimit: 1
    granularity: run

dagsterDaemon:
  runMonitoring:
    enabled: true
    freeSlotsAfterRunEndSeconds: 60
  runRetries:
    enabled: true
    maxRetries: 2
    retryOnAssetOrOpFailure: false

retention:
  enabled: true
  schedule:
    purgeAfterDays: 7
  sensor:
    purgeAfterDays: 7

telemetry:
  enabled: false

# The UI has no login.
ingress:
  enabled: false
