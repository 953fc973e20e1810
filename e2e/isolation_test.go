package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/vm/guestpb"
	"paddock/vm/network"
)

// leaveByTheTap has marked packets leave the guest, even those for its own address or for loopback.
const leaveByTheTap = `set -e
echo 1 | tee /proc/sys/net/ipv4/conf/{all,eth0}/{route_localnet,accept_local} >/dev/null
ip route add default via ` + guestpb.HostAddr + ` dev eth0 table 100
ip rule add pref 10 fwmark 1 lookup 100; ip rule add pref 20 lookup local; ip rule del pref 0
ip route get 127.0.0.1 mark 1; ip route get ` + guestpb.GuestAddr + ` mark 1`

// knockProgram sends its input to each PROTOCOL/HOST:PORT at once, and prints a line for each: the target and the reply.
const knockProgram = `
import socket, sys, threading
request: bytes = sys.stdin.buffer.read()
def knock(target: str) -> None:
    protocol, _, address = target.partition("/")
    host, _, port = address.partition(":")
    s = socket.socket(type=socket.SOCK_DGRAM if protocol == "udp" else socket.SOCK_STREAM)
    s.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 1)
    s.settimeout(3)
    try:
        s.connect((host, int(port)))
        s.send(request)
        reply = s.recv(4096)
    except OSError:
        reply = b""
    sys.stdout.write(f"{target} {reply!r}\n")
for target in sys.argv[1:]:
    threading.Thread(target=knock, args=(target,)).start()
`

// neighbourProgram answers on a port, and logs each connection.
const neighbourProgram = `
import socket
server = socket.create_server(("", 8123))
print("listening", flush=True)
while True:
    connection, _ = server.accept()
    open("visits", "a").write("visit\n")
    connection.recv(4096)
    connection.send(b"neighbour")
    connection.close()
`

func TestAGuestReachesNothing(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	owner := cluster.Tenant(t)
	guest, neighbour := owner.NewSandbox(t, wire.CreateSandbox{}), owner.NewSandbox(t, wire.CreateSandbox{})
	// The server audits this request, and its TLS listeners answer it with an error.
	marker := rand.Text()
	request := fmt.Sprintf("GET /v1/sandboxes/%s HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n", marker, owner.APIKey)

	var visits atomic.Int64
	host := listenAsBait(t, "127.0.0.1:0", &visits, func(conn net.Conn) { _, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n") })
	// PostgreSQL has only a Unix socket here, so it gets a TCP port, as in production.
	socket := stack.Must(pgx.ParseConfig(cluster.DatabaseURL))(t).Host + "/.s.PGSQL.5432"
	database := listenAsBait(t, "127.0.0.1:0", &visits, func(conn net.Conn) {
		if postgres, err := net.Dial("unix", socket); err == nil {
			defer postgres.Close()
			go io.Copy(postgres, conn) //nolint:errcheck // either end may close first
			_, _ = io.Copy(conn, postgres)
		}
	})
	stack.Must(pgx.Connect(t.Context(), "postgres://paddock@"+database+"/postgres?sslmode=disable"))(t).Close(t.Context())
	onHost := []string{host, strings.TrimPrefix(cluster.URL, "http://"), cluster.RPCAddress, cluster.WorkerAddress}
	for _, address := range onHost {
		wantAnswerFrom(t, stack.Must(net.Dial("tcp", address))(t), request, "HTTP/1.")
	}

	targets := listenOnTheTap(t, network.At(stack.FindVM(t, cluster.WorkerData, guest).Netns), &visits)
	for _, address := range append(onHost, database) {
		_, port, _ := net.SplitHostPort(address)
		targets = append(targets, "tcp/"+address, "tcp/"+net.JoinHostPort(guestpb.HostAddr, port))
	}
	listener := stack.Must(owner.Start(t.Context(), neighbour, wire.StartProcess{Argv: []string{"python3", "-ISc", neighbourProgram}}))(t)
	openEventFeed(t, owner.Client, neighbour, listener.ID).until("listening")
	if got := owner.Sh(t, neighbour, "exec 3<>/dev/tcp/"+guestpb.GuestAddr+"/8123; echo >&3; cat <&3"); got != "neighbour" {
		t.Fatalf("the neighbour answered %q", got)
	}
	targets = append(targets, "tcp/"+guestpb.GuestAddr+":8123", "tcp/"+guestpb.HostAddr+":8123")

	visits.Store(0)
	routes := stack.Must(owner.Exec(t.Context(), guest, wire.Exec{User: "root", Command: leaveByTheTap}))(t)
	if strings.Count(routes.Stdout, "via "+guestpb.HostAddr+" dev eth0") != 2 {
		t.Fatalf("packets would not leave the guest: %+v", routes)
	}
	result := stack.Must(owner.Exec(t.Context(), guest, wire.Exec{
		User: "root", Command: `python3 -ISc "$PROGRAM" ` + strings.Join(targets, " "), Env: map[string]string{"PROGRAM": knockProgram}, Stdin: request,
	}))(t)
	for _, target := range targets {
		_, rest, _ := strings.Cut(result.Stdout, target+" ")
		if reply, _, _ := strings.Cut(rest, "\n"); reply != "b''" && !strings.Contains(reply, "Paddock-Egress: refused") {
			t.Errorf("%s gave %q, which is neither silence nor the gateway's refusal\n%s", target, reply, result.Stderr)
		}
	}
	if count := visits.Load(); count != 0 {
		t.Errorf("the host's listeners had %d visits", count)
	}
	if entries := stack.All(t, owner.Audit(t.Context(), client.AuditFilter{Target: marker})); len(entries) != 1 {
		t.Errorf("the server saw the request %d times, and the test sent it once", len(entries))
	}
	if got := owner.Sh(t, neighbour, "cat visits"); got != "visit" {
		t.Errorf("besides its own, the neighbour had visits: %q", got)
	}
}

// listenAsBait counts the connections to an address, and returns it with its port.
func listenAsBait(t *testing.T, address string, visits *atomic.Int64, serve func(net.Conn)) string {
	listener := stack.Must(net.Listen("tcp4", address))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			visits.Add(1)
			t.Cleanup(func() { conn.Close() })
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}

// listenOnTheTap returns a TCP and a UDP target, each shown to answer, at the host's end of a guest's tap.
func listenOnTheTap(t *testing.T, namespace network.Namespace, visits *atomic.Int64) (targets []string) {
	const anyPort = guestpb.HostAddr + ":0"
	var probes []net.Conn
	err := namespace.Do(func() error {
		tcp := listenAsBait(t, anyPort, visits, func(conn net.Conn) { _, _ = io.WriteString(conn, "OK") })
		udp, err := net.ListenPacket("udp4", anyPort)
		if err != nil {
			return err
		}
		t.Cleanup(func() { udp.Close() })
		go func() {
			for {
				_, from, err := udp.ReadFrom(make([]byte, 4096))
				if err != nil {
					return
				}
				visits.Add(1)
				_, _ = udp.WriteTo([]byte("OK"), from)
			}
		}()
		for protocol, address := range map[string]string{"tcp": tcp, "udp": udp.LocalAddr().String()} {
			probe, err := net.Dial(protocol, address)
			if err != nil {
				return err
			}
			probes, targets = append(probes, probe), append(targets, protocol+"/"+address)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, probe := range probes {
		wantAnswerFrom(t, probe, "hello", "OK")
	}
	return targets
}

func wantAnswerFrom(t *testing.T, conn net.Conn, request, prefix string) {
	t.Helper()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(stack.Patience))
	stack.Must(io.WriteString(conn, request))(t)
	reply := make([]byte, len(prefix))
	if _, err := io.ReadFull(conn, reply); string(reply) != prefix {
		t.Fatalf("%s is not listening: it gave %q, %v", conn.RemoteAddr(), reply, err)
	}
}
