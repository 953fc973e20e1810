package image

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// registriesFile lies beside the base image, with a URL on each line.
const registriesFile = "registries"

// askRegistries has the image's own apt, pip and npm say where they get packages.
// pip has two hosts: its index, and the one that the default index sends it to.
const askRegistries = `--customize-hook=env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/nonexistent chroot "$1" sh -ec '
apt-get indextargets --no-release-info --format "\$(SITE)"
pip config get global.index-url 2>/dev/null ||
	python3 -c "from pip._internal.models.index import PyPI; print(PyPI.simple_url); print(\"https://\" + PyPI.file_storage_domain)"
npm config --logs-max=0 --cache=/tmp/npm get registry
' >"$1/` + registriesFile + `"`

// mirrors are the variables with which an operator names a mirror, and the settings that they become in the image.
var mirrors = []struct{ variable, file, prefix string }{
	{"PIP_INDEX_URL", "etc/pip.conf", `[global]\nindex-url = `},
	{"NPM_CONFIG_REGISTRY", "etc/npmrc", "registry="},
}

// plainURL has no credentials, which must not reach a guest, and nothing that a shell would read.
var plainURL = regexp.MustCompile(`^https?://[\w.-]+(:\d+)?(/[\w./~+-]*)?$`)

func mirrorOptions() (options []string, err error) {
	for _, mirror := range mirrors {
		address := os.Getenv(mirror.variable)
		if address == "" {
			continue
		}
		if !plainURL.MatchString(address) {
			return nil, fmt.Errorf("%s goes into the base image, so it must be a plain http or https URL with no credentials", mirror.variable)
		}
		options = append(options, fmt.Sprintf(`--customize-hook=printf '%s%s\n' >>"$1/%s"`, mirror.prefix, address, mirror.file))
	}
	return options, nil
}

// PackageHosts returns the hosts from which a base image's apt, pip and npm get
// packages, each with its port if its URL has one.
func PackageHosts(base Image) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(filepath.Dir(base.Path), registriesFile))
	if err != nil {
		return nil, err
	}
	var hosts []string
	for line := range strings.FieldsSeq(string(text)) {
		if address, err := url.Parse(line); err == nil && address.Host != "" {
			hosts = append(hosts, address.Host)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(hosts))), nil
}
