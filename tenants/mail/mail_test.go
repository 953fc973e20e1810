package mail_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http/httptest"
	netmail "net/mail"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/secrets"
	"paddock/tenants/jobs"
	"paddock/tenants/mail"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// postOffice is an SMTP server that puts off its first recipient, and knows no "gone@".
type postOffice struct {
	address, caFile string
	secure          *tls.Config // nil offers no STARTTLS
	busy            atomic.Bool
	heard           chan string // each command but the greetings, and each message
}

func newPostOffice(t *testing.T, startTLS bool) *postOffice {
	listener, sample := must(net.Listen("tcp", "127.0.0.1:0")), httptest.NewTLSServer(nil)
	defer sample.Close()
	t.Cleanup(func() { listener.Close() })
	p := &postOffice{address: listener.Addr().String(), caFile: filepath.Join(t.TempDir(), "ca.pem"), heard: make(chan string, 100)}
	if err := os.WriteFile(p.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	if p.busy.Store(true); startTLS {
		p.secure = &tls.Config{Certificates: sample.TLS.Certificates}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(conn)
		}
	}()
	return p
}

func (p *postOffice) serve(conn net.Conn) {
	defer func() { conn.Close(); p.heard <- "HANGUP" }()
	text := textproto.NewConn(conn)
	for answer := "220 ready"; text.PrintfLine("%s", answer) == nil; {
		line, err := text.ReadLine()
		if answer = "250 ok"; err != nil {
			return
		}
		switch verb, _, _ := strings.Cut(line, " "); {
		case verb == "EHLO" && p.secure != nil:
			answer = "250-hello\r\n250-STARTTLS\r\n250 AUTH PLAIN"
		case verb == "EHLO":
			answer = "250-hello\r\n250 AUTH PLAIN"
		case verb == "STARTTLS":
			_ = text.PrintfLine("220 go on")
			conn = tls.Server(conn, p.secure)
			text = textproto.NewConn(conn)
			_, _ = text.ReadLine()
			answer = "250-hello\r\n250 AUTH PLAIN"
		case verb == "AUTH":
			p.heard <- line
			answer = "235 ok"
		case verb == "RCPT" && strings.Contains(line, "gone@"):
			answer = "550 no such user"
		case verb == "RCPT" && p.busy.Swap(false):
			answer = "451 later"
		case verb == "DATA":
			_ = text.PrintfLine("354 go on")
			data, _ := text.ReadDotBytes()
			p.heard <- "DATA " + string(data)
		case verb == "QUIT":
			answer = "221 bye"
		}
	}
}

// next returns the rest of the next thing heard that starts with a word.
func (p *postOffice) next(t *testing.T, word string) string {
	for timeout := time.After(time.Minute); ; {
		select {
		case heard := <-p.heard:
			if rest, found := strings.CutPrefix(heard, word); found {
				return rest
			}
		case <-timeout:
			t.Fatalf("the server heard no %s", word)
		}
	}
}

// start returns a function that queues a message in a transaction that ends with an error, and one that counts unfinished jobs.
func start(t *testing.T, p *postOffice) (send func(mail.Message, error), unfinished func() int) {
	database, log := pgtest.New(t), slog.New(slog.DiscardHandler)
	queue := must(jobs.New(database, log))
	config := mail.Config{URL: "smtp://user@" + p.address, Password: "secret", From: "Paddock <paddock@example.com>", CAFile: p.caFile}
	sender := must(mail.New(config, queue, must(secrets.NewKey().AEAD()), log))
	if err := queue.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { queue.Close() })
	send = func(message mail.Message, outcome error) {
		err := database.AsSystem(t.Context(), func(tx pgx.Tx) error { return errors.Join(sender.Send(t.Context(), tx, "", message), outcome) })
		if !errors.Is(err, outcome) {
			t.Fatal(err)
		}
	}
	return send, func() (count int) {
		if err := database.System().QueryRow(t.Context(), "SELECT count(*) FROM river_job WHERE state <> 'completed'").Scan(&count); err != nil {
			t.Fatal(err)
		}
		return count
	}
}

func TestMailIsRetriedUntilItIsTakenOrRejected(t *testing.T) {
	t.Parallel()
	office := newPostOffice(t, true)
	send, unfinished := start(t, office)
	body := "Grüße\n.\nhttps://paddock.example.com/console/verify?token=" + strings.Repeat("a", 52) + "\n"
	send(mail.Message{To: "undone@example.com"}, errors.New("rolled back"))
	send(mail.Message{To: "gone@example.com"}, nil)
	send(mail.Message{To: "owner@example.com", Subject: "Zoë\r\nBcc: other@example.com", Body: body}, nil)

	if login := must(base64.StdEncoding.DecodeString(office.next(t, "AUTH PLAIN "))); string(login) != "\x00user\x00secret" {
		t.Errorf("the login is %q", login)
	}
	got := must(netmail.ReadMessage(strings.NewReader(office.next(t, "DATA "))))
	subject, text := must(new(mime.WordDecoder).DecodeHeader(got.Header.Get("Subject"))), must(io.ReadAll(quotedprintable.NewReader(got.Body)))
	if got.Header.Get("To") != "<owner@example.com>" || got.Header.Get("Bcc") != "" || subject != "Zoë Bcc: other@example.com" || string(text) != body {
		t.Errorf("the mail has %v and %q", got.Header, text)
	}
	for deadline := time.Now().Add(time.Minute); unfinished() > 0; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a job is left")
		}
	}
}

func TestNothingIsSentWithoutTLS(t *testing.T) {
	t.Parallel()
	office := newPostOffice(t, false)
	send, _ := start(t, office)
	send(mail.Message{To: "owner@example.com"}, nil)
	if heard := office.next(t, ""); heard != "HANGUP" {
		t.Errorf("the server heard %q", heard)
	}
}

func TestWrongSettingsNameTheirFlag(t *testing.T) {
	for flag, config := range map[string]mail.Config{
		"--smtp-url must": {URL: "https://mail.example.com", From: "a@example.com"},
		"--mail-from":     {URL: "smtp://mail.example.com"},
		"--smtp-ca-file":  {URL: "smtps://mail.example.com", From: "a@example.com", CAFile: os.DevNull},
	} {
		if _, err := mail.New(config, nil, nil, nil); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}
