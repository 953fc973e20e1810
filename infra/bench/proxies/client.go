package proxies

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"
)

const (
	requestTimeout = 5 * time.Minute
	readBytes      = 64 << 10
	maxErrorBytes  = 300
)

// Conn is one kept-alive HTTP/1.1 connection. It does less than an http.Client,
// which leaves more of the machine to the proxy.
type Conn struct {
	conn    *tls.Conn
	replies *bufio.Reader
	headers string
}

// Dial connects to the origin through Gateway, Nginx or Direct. Only with the
// last does the client hold the credential. The connection ends with ctx.
func (r *Rig) Dial(ctx context.Context, through netip.Addr) (*Conn, error) {
	authority, err := loadCertificate(r.dir, authorityFile)
	if err != nil {
		return nil, err
	}
	tcp, err := r.client.Dial(ctx, https(through))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { tcp.Close() })
	conn := tls.Client(tcp, &tls.Config{ServerName: originName, RootCAs: poolOf(authority), MinVersion: tls.VersionTLS13})
	c := &Conn{conn: conn, replies: bufio.NewReaderSize(conn, readBytes), headers: "Host: " + originName + "\r\n"}
	if through == Direct {
		c.headers += "Authorization: " + authorization + "\r\n"
	}
	return c, nil
}

// Get fetches a reply of a size, and checks that all of it came.
func (c *Conn) Get(size int) error {
	deadlineErr := c.conn.SetDeadline(time.Now().Add(requestTimeout))
	if _, err := fmt.Fprintf(c.conn, "GET /%d HTTP/1.1\r\n%s\r\n", size, c.headers); err != nil || deadlineErr != nil {
		return errors.Join(err, deadlineErr)
	}
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorBytes)) // the status is worth having without it
		return fmt.Errorf("the answer was %s: %q", reply.Status, text)
	}
	got, err := io.Copy(io.Discard, reply.Body)
	if err == nil && got != int64(size) {
		return fmt.Errorf("the answer had %d bytes, not %d", got, size)
	}
	return err
}
