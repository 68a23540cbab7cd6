apiVersion: v2
name: nodevet
description: Watches each GPU node, and tells which part is at fault
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
