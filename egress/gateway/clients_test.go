package gateway_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"paddock/egress/dial"
	"paddock/egress/gateway"
	"paddock/tenants/id"
)

func need(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s is needed: %v", what, err)
	} else if err != nil {
		t.Skipf("%s is needed: %v", what, err)
	}
}

// shell runs a script in which $GATEWAY stands for api.test:443, and $ROOT is the guests' root.
func (r *rig) shell(t *testing.T, tool, script string) string {
	t.Helper()
	_, err := exec.LookPath(tool)
	need(t, tool, err)
	r.destination.CompareAndSwap(nil, new(netip.MustParseAddrPort(public+":443")))
	dir := t.TempDir()
	root := filepath.Join(dir, "root.pem")
	equal(t, "write", os.WriteFile(root, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: guestRoot.Raw}), 0o600), nil)
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "ROOT=" + root, "GATEWAY=" + r.tcp}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestStrictVerifiers(t *testing.T) {
	out := newRig(t, injecting).shell(t, "openssl", `openssl s_client -connect $GATEWAY -servername api.test -CAfile $ROOT `+
		`-verify_hostname api.test -x509_strict -purpose sslserver -verify_return_error </dev/null`)
	equal(t, out, strings.Contains(out, "Verification: OK"), true)
}

func TestCurl(t *testing.T) {
	r := newRig(t, injecting)
	out := r.shell(t, "curl", `for v in 1.0 1.1 2; do curl -sS --http$v --no-alpn --cacert $ROOT --connect-to ::$GATEWAY https://api.test/; done
		curl -sS --cacert $ROOT --connect-to ::$GATEWAY -w ' %{http_version}' https://api.test/`)
	equal(t, "output", out, "hellohellohellohello 2")
}

func TestGitClonesAndPushesWithBasicAuth(t *testing.T) {
	r := newRig(t, "{}")
	repos := t.TempDir()
	r.shell(t, "git", "git init -q --bare -b main "+repos+"/r.git")
	r.handle(func(w http.ResponseWriter, req *http.Request) {
		if _, password, _ := req.BasicAuth(); password != token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		req.TransferEncoding = nil // which the CGI handler would refuse
		(&cgi.Handler{
			Path: must(exec.LookPath("git")), Args: []string{"http-backend"},
			Env: []string{"GIT_PROJECT_ROOT=" + repos, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"},
		}).ServeHTTP(w, req)
	})
	// Git cannot be pointed at another port than its URL's, so the rule follows the gateway's.
	port := netip.MustParseAddrPort(r.tcp).Port()
	r.locked(func() { r.routes[port] = r.routes[443] })
	r.Set(gateway.Rules{Policy: compile(fmt.Sprintf(
		`{"allow": [{"host": "api.test:%d", "basic_auth": {"username": "x-access-token", "password": "${secret.token}"}}]}`, port))})
	r.destination.Store(new(netip.AddrPortFrom(netip.MustParseAddr(public), port)))
	out := r.shell(t, "git", fmt.Sprintf(`export GIT_SSL_CAINFO=$ROOT
		git config --global http.curloptResolve api.test:%[1]d:127.0.0.1
		git clone -q https://api.test:%[1]d/r.git a 2>/dev/null; head -c 3000000 /dev/urandom >a/file; git -C a add file
		git -C a -c user.name=a -c user.email=a@test commit -qm first; git -C a push -q origin HEAD:main
		git clone -q https://api.test:%[1]d/r.git b; cmp a/file b/file && echo same`, port))
	equal(t, "output", out, "same\n")
}

func TestSwappingTheIntermediate(t *testing.T) {
	r := newRig(t, injecting)
	issuer := func() string {
		conn := r.connectTLS("api.test")
		equal(t, "handshake", conn.Handshake(), nil)
		return conn.ConnectionState().PeerCertificates[0].Issuer.CommonName
	}
	cert, key := certify(authority("next"), guestRoot, guestRootKey)
	equal(t, "another key is refused", r.issuer.Swap(cert.Raw, originKey) != nil, true)
	equal(t, "a leaf is refused", r.issuer.Swap(originCert.Raw, originKey) != nil, true)
	equal(t, "before", issuer(), "worker")
	equal(t, "swap", r.issuer.Swap(cert.Raw, key), nil)
	equal(t, "after", issuer(), "next")
	long := strings.Repeat("a", 60) + "." + strings.Repeat("b", 60) + ".test"
	equal(t, "a long name", tls.Client(r.connect(public+":443"), &tls.Config{ServerName: long, RootCAs: poolOf(guestRoot)}).Handshake(), nil)
}

func TestTheKernelTellsTheDestination(t *testing.T) {
	r := newRig(t, injecting, func(c *gateway.Config, _ *dial.Config) { c.OriginalDestination = nil })
	runtime.LockOSThread() // the thread, and its namespace, end with the test
	need(t, "a network namespace", unix.Unshare(unix.CLONE_NEWNET))
	equal(t, "loopback", netlink.LinkSetUp(must(netlink.LinkByName("lo"))), nil)
	tcp := must(net.Listen("tcp4", "127.0.0.1:15001"))
	nft := must(nftables.New())
	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "test"})
	chain := nft.AddChain(&nftables.Chain{
		Table: table, Name: "out", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(15001)}, &expr.Redir{RegisterProtoMin: 1},
	}})
	need(t, "nftables' redirect", nft.Flush())
	session := r.gateway.Serve(id.New[id.Sandbox](), tcp, must(net.ListenPacket("udp", "127.0.0.1:0")), gateway.Rules{})
	defer session.Close()
	conn := must(net.Dial("tcp4", "127.9.8.7:6543"))
	defer conn.Close()
	refused(t, conn)
	r.logged("tcp deny 127.9.8.7:6543")
}
