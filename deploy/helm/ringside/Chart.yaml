apiVersion: v2
name: ringside
description: A proxy that makes a set of Redis servers look like one, as a shared service or a sidecar
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
