package e2b

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"paddock/fleet/templates"
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/fault"
)

const (
	uploadPurpose signer.Purpose = "upload"
	// uploadTime bounds both the life of an upload's URL and the upload itself.
	uploadTime = time.Hour
)

// offerUpload gives a URL even for files that are present, since the client may want to send them again.
func (f *front) offerUpload(c *call) (reply, error) {
	template, hash := c.path("template"), c.path("hash")
	begun, err := f.Builds.Builds(c.ctx, c.caller, template, tenants.PageRequest{Limit: 1})
	if err != nil {
		return reply{}, err
	} else if len(begun.Items) == 0 {
		return reply{}, templates.ErrMissing(template)
	}
	present, err := f.Builds.HasUpload(c.ctx, c.caller, hash)
	if err != nil {
		return reply{}, err
	}
	token := f.Signer.Sign(signer.Claims{Purpose: uploadPurpose, Tenant: c.caller.Tenant, Key: c.caller.Key, Object: hash, Expires: time.Now().Add(uploadTime)})
	return answer(http.StatusCreated, struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}{present, f.origin(c.request) + "/templates/" + url.PathEscape(template) + "/files/" + hash + "?token=" + token})
}

func (f *front) origin(r *http.Request) string {
	switch {
	case f.PublicURL != "":
		return f.PublicURL
	case r.TLS != nil || strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https"):
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// uploader acts as the key that was offered the URL, for as long as that key lives.
func (f *front) uploader(c *call) (tenants.Caller, error) {
	claims, err := f.Signer.Verify(c.request.URL.Query().Get("token"), uploadPurpose)
	if err != nil {
		return tenants.Caller{}, err
	}
	if claims.Object != c.path("hash") {
		return tenants.Caller{}, fault.New(fault.Unauthenticated, "wrong_token", "the token is for another upload")
	}
	return f.Standing.Live(c.ctx, claims.Key, "")
}

func (f *front) upload(c *call) (reply, error) {
	_ = http.NewResponseController(c.writer).SetReadDeadline(time.Now().Add(uploadTime))
	_, err := f.Builds.Upload(c.ctx, c.caller, c.path("hash"), c.request.Body)
	return reply{status: http.StatusOK}, err
}
