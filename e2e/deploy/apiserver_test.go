package deploy

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"paddock/e2e/stack"
)

// apiServer is a real kube-apiserver and its etcd, on loopback, with no nodes or controllers.
type apiServer struct{ url, token, certificate string }

func startAPIServer(t *testing.T) apiServer {
	dir, clients, peers, address := t.TempDir(), "http://"+stack.FreeAddress(t), "http://"+stack.FreeAddress(t), stack.FreeAddress(t)
	start(t, tool(t, "etcd", "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers))
	s := apiServer{url: "https://" + address, token: rand.Text(), certificate: filepath.Join(dir, "apiserver.crt")}
	key := write(t, "key", succeed(t, tool(t, "openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout")))
	server := start(t, tool(t, "kube-apiserver", "--etcd-servers", clients, "--cert-dir", dir,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", strings.TrimPrefix(address, "127.0.0.1:"),
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.96.0.0/24", "--allow-privileged", "--watch-cache=false",
		"--token-auth-file", write(t, "tokens", s.token+",test,test,system:masters\n"),
		"--service-account-issuer", s.url, "--service-account-key-file", key, "--service-account-signing-key-file", key))
	server.await(t, "kube-apiserver is ready", func() error { return s.call(http.MethodGet, "/readyz", "") })
	return s
}

// call fails on a warning too.
func (s apiServer) call(method, path, body string) error {
	roots := x509.NewCertPool()
	pem, err := os.ReadFile(s.certificate)
	if err != nil {
		return err
	}
	roots.AppendCertsFromPEM(pem)
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + s.token}, "Content-Type": {"application/yaml"}}
	client := http.Client{Timeout: stack.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if warnings := reply.Header.Values("Warning"); reply.StatusCode >= 300 || len(warnings) > 0 {
		return fmt.Errorf("%s %s: %s %q %s", method, path, reply.Status, warnings, text)
	}
	return err
}

func (s apiServer) create(namespace string, o object) error {
	group, plural := "/apis/"+o.APIVersion, strings.NewReplacer("ingress", "ingresse", "policy", "policie").Replace(strings.ToLower(o.Kind))+"s"
	if o.APIVersion == "v1" {
		group = "/api/v1"
	}
	return s.call(http.MethodPost, group+"/namespaces/"+namespace+"/"+plural+"?fieldValidation=Strict", o.text)
}

func (s apiServer) addNamespace(t *testing.T, name, podSecurity string) {
	must(t, s.call(http.MethodPost, "/api/v1/namespaces", fmt.Sprintf("metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: %s}}", name, podSecurity)))
	must(t, s.call(http.MethodPost, "/api/v1/namespaces/"+name+"/serviceaccounts", "metadata: {name: default}"))
}

// addOperatorKinds stands in for the Prometheus Operator's definitions, without their schemas.
func (s apiServer) addOperatorKinds(t *testing.T) {
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		plural := strings.ToLower(kind) + "s"
		must(t, s.call(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`
metadata: {name: %[2]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, kind, plural)))
		stack.Eventually(t, kind+" is served", func() error { return s.call(http.MethodGet, "/apis/monitoring.coreos.com/v1/"+plural, "") })
	}
}

// podOf returns the pod that a controller would make, which meets admission rules that its template does not.
func podOf(t *testing.T, controller object) object {
	var whole struct {
		Spec struct{ Template struct{ Spec map[string]any } }
	}
	must(t, yaml.Unmarshal([]byte(controller.text), &whole))
	spec := stack.Must(json.Marshal(whole.Spec.Template.Spec))(t)
	return object{APIVersion: "v1", Kind: "Pod", text: fmt.Sprintf("metadata: {name: %s}\nspec: %s", controller.Metadata.Name, spec)}
}

func TestKubernetesAcceptsTheChart(t *testing.T) {
	t.Parallel()
	s := startAPIServer(t)
	s.addOperatorKinds(t)
	var objects []object
	for namespace, values := range variants {
		s.addNamespace(t, namespace, "privileged")
		objects = render(t, append([]string{"--namespace", namespace}, values...)...)
		for _, o := range append(objects, podOf(t, find(t, objects, "Deployment")), podOf(t, find(t, objects, "DaemonSet"))) {
			if err := s.create(namespace, o); err != nil {
				t.Error(err)
			}
		}
	}

	s.addNamespace(t, "restricted", "restricted")
	must(t, s.create("restricted", find(t, objects, "ServiceAccount")))
	must(t, s.create("restricted", podOf(t, find(t, objects, "Deployment"))))
	misspelt := find(t, objects, "DaemonSet")
	misspelt.text = strings.Replace(misspelt.text, "hostPID", "hostPid", 1)
	for words, o := range map[string]object{"violates PodSecurity": podOf(t, find(t, objects, "DaemonSet")), "unknown field": misspelt} {
		if err := s.create("restricted", o); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want a refusal with %q", err, words)
		}
	}

	for _, variant := range []string{"eks", "most"} {
		succeed(t, tool(t, "helm", append([]string{
			"upgrade", "--install", "paddock", chart, "--kube-apiserver", s.url, "--kube-token", s.token, "--kube-ca-file", s.certificate,
		}, variants[variant]...)...))
	}
	must(t, s.call(http.MethodGet, "/api/v1/namespaces/default/secrets/sh.helm.release.v1.paddock.v2", ""))
}
