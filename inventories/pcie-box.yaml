# One server with PCIe cards. Run busbw on the server itself.
name: pcie-box
launcher: {kind: local}
nccl_tests: /opt/nccl-tests/build
nodes:
  - {hosts: localhost, gpu: L40S, gpus: 4}
