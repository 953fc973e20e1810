package deploy

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const chart = "../../infra/helm/paddock"

var variants = map[string][]string{
	"eks":   {"-f", "../../infra/helm/eks.yaml"},
	"least": {"-f", "testdata/least.yaml"},
	"most":  {"-f", "testdata/least.yaml", "-f", "testdata/most.yaml"},
}

// object is what these tests read of a rendered document.
type object struct {
	text string

	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name string }
	Spec       struct {
		Selector yaml.Node
		Rules    []struct{ Host string }
		Template struct {
			Metadata struct{ Labels map[string]string }
			Spec     struct {
				HostPID    bool `yaml:"hostPID"`
				Containers []container
				Volumes    []struct {
					Name     string
					HostPath struct{ Path string } `yaml:"hostPath"`
				}
			}
		}
	}
}

type container struct {
	Command      []string
	Env          []struct{ Name, Value string }
	VolumeMounts []struct {
		Name        string
		Path        string `yaml:"mountPath"`
		Propagation string `yaml:"mountPropagation"`
	} `yaml:"volumeMounts"`
}

// settings returns the container's PADDOCK_ variables. Those from a Secret are empty.
func (c container) settings() map[string]string {
	kubelet := strings.NewReplacer("$(POD_IP)", "127.0.0.1", "$(NODE_NAME)", "node-1")
	all := map[string]string{}
	for _, variable := range c.Env {
		if strings.HasPrefix(variable.Name, "PADDOCK_") {
			all[variable.Name] = kubelet.Replace(variable.Value)
		}
	}
	return all
}

func template(t *testing.T, values ...string) *exec.Cmd {
	return tool(t, "helm", append([]string{"template", "paddock", chart}, values...)...)
}

func render(t *testing.T, values ...string) (objects []object) {
	t.Helper()
	for text := range strings.SplitSeq(succeed(t, template(t, values...)), "\n---\n") {
		o := object{text: text}
		must(t, yaml.Unmarshal([]byte(text), &o))
		if o.Kind != "" {
			objects = append(objects, o)
		}
	}
	return objects
}

func find(t *testing.T, objects []object, kind string) object {
	t.Helper()
	i := slices.IndexFunc(objects, func(o object) bool { return o.Kind == kind })
	if i < 0 {
		t.Fatalf("the chart has no %s", kind)
	}
	return objects[i]
}

func TestChart(t *testing.T) {
	succeed(t, tool(t, "helm", "lint", "--strict", chart))
	for name, values := range variants {
		t.Run(name, func(t *testing.T) {
			succeed(t, tool(t, "helm", append([]string{"lint", "--strict", chart}, values...)...))
			objects := render(t, values...)
			for kind, role := range map[string]string{"Deployment": "server", "DaemonSet": "worker"} {
				c := find(t, objects, kind).Spec.Template.Spec.Containers[0]
				if !strings.HasSuffix(strings.Join(c.Command, " "), "paddock "+role) {
					t.Errorf("the %s runs %q", kind, c.Command)
				}
				must(t, checkSettings(t, role, c.settings()))
			}
			expectSelectorsMatch(t, objects)
			expectVMsOutlivePod(t, find(t, objects, "DaemonSet"))
			rules := find(t, objects, "Ingress").Spec.Rules
			if domain := find(t, objects, "Deployment").Spec.Template.Spec.Containers[0].settings()["PADDOCK_SANDBOX_DOMAIN"]; domain != "" && rules[len(rules)-1].Host != "*."+domain {
				t.Errorf("the ingress has the hosts %v, and sandboxes are under %s", rules, domain)
			}
		})
	}
}

// expectSelectorsMatch covers what an API server does not: that a selector finds the pods of exactly one role.
func expectSelectorsMatch(t *testing.T, objects []object) {
	t.Helper()
	for _, o := range objects {
		var selector struct {
			Labels map[string]string `yaml:"matchLabels"`
		}
		switch o.Kind {
		case "Service":
			must(t, o.Spec.Selector.Decode(&selector.Labels))
		case "PodDisruptionBudget", "PodMonitor":
			must(t, o.Spec.Selector.Decode(&selector))
		default:
			continue
		}
		for _, kind := range []string{"Deployment", "DaemonSet"} {
			labels := find(t, objects, kind).Spec.Template.Metadata.Labels
			both := maps.Clone(labels)
			maps.Copy(both, selector.Labels)
			if got, want := maps.Equal(both, labels), strings.HasSuffix(o.Metadata.Name, "-worker") == (kind == "DaemonSet"); got != want {
				t.Errorf("that the %s %s selects the %s's pods is %v", o.Kind, o.Metadata.Name, kind, got)
			}
		}
	}
}

// expectVMsOutlivePod checks the conditions under which TestVMsOutliveThePod shows that they do.
func expectVMsOutlivePod(t *testing.T, workers object) {
	t.Helper()
	pod := workers.Spec.Template.Spec
	settings := pod.Containers[0].settings()
	if !pod.HostPID || settings["PADDOCK_VMM_MOUNT_NAMESPACE"] != "/proc/1/ns/mnt" {
		t.Error("VMMs would not be in the node's PID and mount namespaces")
	}
	onNode := hostMounts(workers)
	for path, want := range map[string]string{
		settings["PADDOCK_DATA"]: "Bidirectional", "/run/paddock": "Bidirectional", settings["PADDOCK_IMAGE_CACHE"]: "", "/sys/fs/cgroup": "",
	} {
		if got, mounted := onNode[path]; !mounted || got != want {
			t.Errorf("%s is not the node's own, with the propagation %q: %v", path, want, onNode)
		}
	}
}

// hostMounts returns the propagation of each path that is the same in the pod as on its node.
func hostMounts(workers object) map[string]string {
	pod, mounts := workers.Spec.Template.Spec, map[string]string{}
	for _, mount := range pod.Containers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if volume.Name == mount.Name && volume.HostPath.Path == mount.Path {
				mounts[mount.Path] = mount.Propagation
			}
		}
	}
	return mounts
}

func TestChartRefusesBadValues(t *testing.T) {
	for value, words := range map[string]string{
		"vault.address=":                        "vault.address is required",
		"bucket.url=file:///snapshots":          "/bucket/url",
		"sandboxDomain=*.sandboxes.test":        "/sandboxDomain",
		"server.replica=3":                      "'replica' not allowed",
		"worker.settings.vmm-mount-namespace=x": "the chart sets this flag itself",
	} {
		refuse(t, template(t, "-f", "testdata/least.yaml", "--set", value), words)
	}
}
