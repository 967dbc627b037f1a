version: "2"
run:
  timeout: 15m
  build-tags: [lab, cluster, bench, slow, archive]
linters:
  default: standard
  enable: [depguard, errorlint, misspell, unconvert, nolintlint, bodyclose, usestdlibvars]
  settings:
    misspell:
      ignore-rules: [cancelled]
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    depguard:
      rules:
        csi-stays-in-the-driver:
          files: ["**/internal/**", "**/block/**", "**/nfs/**", "!**/sanity/**", "!**/internal/demo/**"]
          deny:
            - {pkg: github.com/container-storage-interface/spec, desc: only the driver and clients of its socket know CSI}
            - {pkg: google.golang.org/grpc, desc: only the driver and clients of its socket know gRPC}
            - {pkg: github.com/cleanslate-csi/cleanslate/driver, desc: imports run from the driver downwards}
        kubernetes-stays-in-cluster:
          files: [$all, "!**/internal/cluster/**", "!**/sanity/**", "!**/deploy/**"]
          deny:
            - {pkg: k8s.io/client-go, desc: only internal/cluster knows the Kubernetes API}
            - {pkg: k8s.io/api/, desc: only internal/cluster knows the Kubernetes API}
        volume-knows-no-backing:
          files: ["**/internal/volume/**", "!$test"]
          deny:
            - {pkg: github.com/cleanslate-csi/cleanslate/block, desc: backings import the lifecycle}
            - {pkg: github.com/cleanslate-csi/cleanslate/nfs, desc: backings import the lifecycle}
            - {pkg: github.com/cleanslate-csi/cleanslate/internal/directory, desc: backings import the lifecycle}
            - {pkg: github.com/cleanslate-csi/cleanslate/internal/cluster, desc: the cluster side imports the lifecycle}
        scrub-stands-alone:
          files: ["**/internal/scrub/**", "!$test"]
          deny:
            - {pkg: github.com/cleanslate-csi/cleanslate/internal/volume, desc: the scrub knows no volumes}
            - {pkg: github.com/cleanslate-csi/cleanslate/internal/pool, desc: the scrub knows no pools}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
