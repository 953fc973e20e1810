# The built-in plans. A file given with --plans has the same form.
version: 1
plans:
  free:
    title: Free
    monthly_credit: 10
    limits:
      sandboxes: 50
      vcpus: 100
      memory_mib: 65536
      sandbox_vcpus: 8
      sandbox_memory_mib: 8192
      sandbox_disk_mib: 32768
      lifetime_seconds: 86400
      stored_bytes: 53687091200 # 50 GiB
      builds: 2
      creates_per_minute: 600
      requests_per_minute: 30000
  pro:
    title: Pro
    self_serve: true
    monthly_fee: 50
    monthly_credit: 10
    limits:
      sandboxes: 500
      vcpus: 1000
      memory_mib: 1048576
      sandbox_vcpus: 16
      sandbox_memory_mib: 32768
      sandbox_disk_mib: 131072
      lifetime_seconds: 604800
      stored_bytes: 2199023255552 # 2 TiB
      builds: 10
      creates_per_minute: 6000
      requests_per_minute: 300000
  enterprise:
    title: Enterprise
