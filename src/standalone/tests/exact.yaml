# Every key of the exact form.
nova: {release: 33, oldest_compute: 70}
cells:
  - {name: main, uuid: 00000000-0000-0000-0000-0000000000c1, disabled: true, down: true}
aggregates:
  - {name: rack, uuid: 00000000-0000-0000-0000-0000000000a1, metadata: {availability_zone: east}}
hosts:
  - name: compute
    aggregates: [rack]
    disabled: true
    disabled_reason: repairs
    down: true
    guests: [00000000-0000-0000-0000-0000000000e1]
    soft_deleted: [00000000-0000-0000-0000-0000000000e1]
    arriving: [00000000-0000-0000-0000-0000000000e2]
    image_properties: {os_distro: {debian: 1}}
    nodes:
      - uuid: 00000000-0000-0000-0000-000000000001
        name: compute.example
        address: 192.0.2.1
        vcpus: 4
        vcpus_used: 1
        memory_mb: 4096
        free_ram_mb: 3072
        disk_gb: 100
        disk_used_mb: 1024
        free_disk_mb: 101376
        cpu_allocation_ratio: 1.1
        ram_allocation_ratio: 1
        disk_allocation_ratio: 1
        num_instances: 1
        io_ops: 1
        failed_builds: 2
        platform:
          hypervisor_type: QEMU
          hypervisor_version: 8002000
          cpu_info: {model: "0x10", features: [avx, "no"], topology: {cores: 2}}
          supported_instances: [[x86_64, kvm, hvm]]
        stats: [[num_vm_active, "1"]]
        metrics: [[cpu.percent, 40]]
        numa:
          cells:
            - id: 0
              socket: 0
              shared_cpus: [0, 1]
              shared_cpus_used: 1
              dedicated_cpus: [2, 3]
              pinned_cpus: [3]
              cores: [[0, 1], [2, 3]]
              memory_mb: 4096
              memory_used_mb: 1024
              pages: [{size_kb: 4, total: 1048576, used: 0, reserved: 0}]
              networks: {physnets: [public], tunneled: true}
        pci_pools: [{count: 1, numa_node: 0, tags: {vendor_id: "8086", product_id: "1e30"}}]
providers:
  - {uuid: 00000000-0000-0000-0000-000000000002, name: gpu, parent: 00000000-0000-0000-0000-000000000001}
  - uuid: 00000000-0000-0000-0000-000000000001
    name: compute.example
    consumers: [00000000-0000-0000-0000-0000000000e1]
    inventories:
      - {class: VCPU, total: 4, reserved: 0, min_unit: 1, max_unit: 4, step_size: 1, allocation_ratio: 1.1, used: 1}
  - uuid: 00000000-0000-0000-0000-000000000003
    name: ceph
    traits: [MISC_SHARES_VIA_AGGREGATE]
    aggregates: [00000000-0000-0000-0000-0000000000a1]
server_groups:
  - {name: web, policy: affinity, uuid: 00000000-0000-0000-0000-0000000000b1, members: [00000000-0000-0000-0000-0000000000e1]}
