# A small cloud for `novasched serve --cloud`: 46 hosts in two zones.
# After a change, send the workers SIGHUP.
format: 1

aggregates:
  - name: general
  - name: performance
  - name: gpu

pci_aliases:
  - name: a100
    vendor_id: "10de"
    product_id: "20b5"

hosts:
  - name: east-{nn}          # east-01 to east-20
    count: 20
    zone: east
    aggregates: [general]
    vcpus: 64
    memory: 512GiB
    disk: 4TiB
    reserved: {memory: 16GiB}
    traits: [HW_CPU_X86_AVX2]

  - name: west-{nn}
    count: 20
    cell: cell2
    zone: west
    aggregates: [general]
    vcpus: 96
    memory: 512GiB
    disk: 8TiB
    reserved: {memory: 16GiB}
    allocation_ratios: {vcpus: 2}
    traits: [HW_CPU_X86_AVX2, HW_CPU_X86_AVX512F]

  - name: pinned             # pinned-1 to pinned-4
    count: 4
    zone: east
    aggregates: [performance]
    vcpus: 64
    memory: 256GiB
    disk: 2TiB
    numa:
      nodes: 2
      threads_per_core: 2
      dedicated_cpus: 56
      huge_pages:
        - {size: 1GiB, total: 192GiB}

  - name: gpu
    count: 2
    cell: cell2
    zone: west
    aggregates: [gpu]
    vcpus: 64
    memory: 384GiB
    disk: 4TiB
    numa: {nodes: 2}
    devices:
      - {alias: a100, count: 4}
    child_providers:
      - name: l4
        count: 2
        resources: {VGPU: 4}
        traits: [CUSTOM_NVIDIA_L4]

flavors:
  - {name: small, vcpus: 1, memory: 2GiB, disk: 20GiB}
  - {name: medium, vcpus: 4, memory: 16GiB, disk: 80GiB}
  - {name: large, vcpus: 16, memory: 64GiB, disk: 320GiB}
  - name: pinned
    vcpus: 8
    memory: 16GiB
    disk: 40GiB
    extra_specs:
      hw:cpu_policy: dedicated
      hw:mem_page_size: 1GB
  - name: gpu
    vcpus: 8
    memory: 64GiB
    disk: 200GiB
    extra_specs:
      pci_passthrough:alias: a100:1
  - name: vgpu
    vcpus: 4
    memory: 16GiB
    disk: 80GiB
    extra_specs:
      resources:VGPU: 1

server_groups:
  - {name: web, policy: anti-affinity}
  - {name: batch, policy: affinity}
  - {name: cache, policy: soft-anti-affinity}
