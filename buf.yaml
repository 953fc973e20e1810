version: v2
modules:
  - path: .
    excludes: [.tools]
breaking:
  use: [FILE]
