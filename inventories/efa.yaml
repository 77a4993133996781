# Eight AWS p5en instances: 16 EFA devices for 8 GPUs. `busbw discover` gives your instances' own names.
name: efa
launcher: {kind: slurm, partition: p5en, mpi: pmix}
nccl_tests: /opt/nccl-tests/build
env:
  FI_PROVIDER: efa
nodes:
  - hosts: p5en-[1-8]
    gpu: H200-SXM
    gpus: 8
    nics:  # two for each GPU, in GPU order
      [rdmap85s0, rdmap86s0, rdmap87s0, rdmap88s0, rdmap110s0, rdmap111s0, rdmap112s0, rdmap113s0,
       rdmap135s0, rdmap136s0, rdmap137s0, rdmap138s0, rdmap160s0, rdmap161s0, rdmap162s0, rdmap163s0]
    nic_gbps: 200  # of one device
fabric:
  kind: efa
