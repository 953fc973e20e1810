// Package mail sends plain-text mail. A message is queued in the transaction
// that needs it, sealed, since it may hold a link that signs someone in.
package mail

import (
	"context"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/id"
	"paddock/tenants/jobs"
)

const (
	sendTimeout = 30 * time.Second
	attempts    = 8 // over about 80 minutes
	sealVersion = 1
)

// Config says where mail goes: to the SMTP server if there is one, or else to Print.
type Config struct {
	URL      string // smtp://, smtps:// or smtp+plain://, with user@host:port
	Password string
	From     string
	CAFile   string // roots for the server's certificate, in place of the host's
	Print    io.Writer
}

// Message is one mail to one address.
type Message struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

// Sender queues and delivers mail.
type Sender struct {
	queue   *jobs.Queue
	sealer  cipher.AEAD
	log     *slog.Logger
	deliver func(context.Context, Message) error // nil if mail has nowhere to go
}

type job struct {
	Tenant  id.Tenant `json:"tenant,omitempty"`
	Version int       `json:"version"`
	Sealed  []byte    `json:"sealed"`
}

func (job) Kind() string { return "mail" }

// New checks the settings and registers the job. sealer makes its own nonces, and is the same on every server.
func New(config Config, queue *jobs.Queue, sealer cipher.AEAD, log *slog.Logger) (*Sender, error) {
	s := &Sender{queue: queue, sealer: sealer, log: log}
	switch {
	case config.URL != "":
		server, err := newRelay(config)
		if err != nil {
			return nil, err
		}
		s.deliver = server.send
	case config.Print != nil:
		s.deliver = printer(config.Print)
	default:
		return s, nil
	}
	jobs.Handle(queue, jobs.Limits{AtOnce: 4, Timeout: sendTimeout, Attempts: attempts}, s.work)
	return s, nil
}

// Works reports whether mail has anywhere to go.
func (s *Sender) Works() bool { return s.deliver != nil }

// Send has a message delivered once tx commits. tenant is the transaction's, and may
// be empty in the system's. With nowhere to go, the message is dropped, and the log says so.
func (s *Sender) Send(ctx context.Context, tx pgx.Tx, tenant id.Tenant, message Message) error {
	message.Subject = strings.Join(strings.FieldsFunc(message.Subject, unicode.IsControl), " ")
	if !s.Works() {
		s.log.WarnContext(ctx, "a mail was dropped, since --smtp-url is not set", "tenant", tenant, "subject", message.Subject)
		return nil
	}
	plain, err := json.Marshal(message)
	if err != nil {
		return err
	}
	j := job{Tenant: tenant, Version: sealVersion}
	j.Sealed = s.sealer.Seal(nil, nil, plain, []byte(j.Kind()))
	return s.queue.Add(ctx, tx, j)
}

func (s *Sender) work(ctx context.Context, j job) error {
	if j.Version != sealVersion {
		return fmt.Errorf("a queued mail is in the unknown format %d", j.Version)
	}
	plain, err := s.sealer.Open(nil, nil, j.Sealed, []byte(j.Kind()))
	if err != nil {
		return fmt.Errorf("open a queued mail: %w", err)
	}
	var message Message
	if err := json.Unmarshal(plain, &message); err != nil {
		return err
	}
	if err = s.deliver(ctx, message); err != nil {
		s.log.ErrorContext(ctx, "a mail could not be sent", "subject", message.Subject, "error", err)
	}
	if errors.Is(err, errRejected) {
		return nil
	}
	return err
}

func printer(w io.Writer) func(context.Context, Message) error {
	var mu sync.Mutex
	return func(_ context.Context, m Message) error {
		mu.Lock()
		defer mu.Unlock()
		body := "    " + strings.ReplaceAll(strings.TrimSpace(m.Body), "\n", "\n    ")
		_, err := fmt.Fprintf(w, "\nMail to %s: %s\n\n%s\n\n", m.To, m.Subject, body)
		return err
	}
}
