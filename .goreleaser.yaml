version: 2
project_name: ringside

before:
  hooks:
    - sh -c 'mkdir -p bin/completions && for shell in bash zsh fish; do go run ./cmd/ringside completion $shell > bin/completions/ringside.$shell || exit; done'

builds:
  - main: ./cmd/ringside
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - files:
      - README.md
      - LICENSE*
      - docs/*
      - {src: bin/completions/*, dst: completions, strip_parent: true}

nfpms:
  - formats: [deb]
    maintainer: The Ringside maintainers
    description: Proxy that makes a set of Redis servers look like one
    section: database
    dependencies: [passwd]
    recommends: [ca-certificates]
    contents:
      - {src: deploy/debian/ringside.service, dst: /usr/lib/systemd/system/ringside.service}
      - {src: deploy/debian/ringside.yaml, dst: /etc/ringside/ringside.yaml, type: config|noreplace, file_info: {mode: 0640}}
      - {src: bin/completions/ringside.bash, dst: /usr/share/bash-completion/completions/ringside}
      - {src: bin/completions/ringside.zsh, dst: /usr/share/zsh/vendor-completions/_ringside}
      - {src: bin/completions/ringside.fish, dst: /usr/share/fish/vendor_completions.d/ringside.fish}
      - {src: docs/*, dst: /usr/share/doc/ringside/}
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm

checksum:
  name_template: checksums.txt
