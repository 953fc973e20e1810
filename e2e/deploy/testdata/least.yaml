image: {repository: registry.test/paddock, tag: v1}
host: paddock.test
database: {secretName: database}
bucket: {url: "s3://snapshots?region=r"}
vault: {address: "https://vault.test"}
