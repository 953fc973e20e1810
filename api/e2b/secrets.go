package e2b

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"paddock/api/e2b/netrules"
	"paddock/secrets/values"
	"paddock/tenants/fault"
)

// secretIDPrefix and a secret's exact name make its ID. E2B's names are in lower case, and never begin so.
const secretIDPrefix = "sec_"

type secret struct {
	ID          string            `json:"secretID"`
	Name        string            `json:"name"`
	Version     int64             `json:"currentVersion"`
	Metadata    map[string]string `json:"metadata"`
	CreatedAt   time.Time         `json:"createdAt"`
	UpdatedAt   time.Time         `json:"updatedAt"`
	Randomized  bool              `json:"randomizedPlaceholder"`
	Placeholder string            `json:"placeholder,omitzero"`
}

func newSecret(s values.Secret) secret {
	return secret{
		ID: secretIDPrefix + s.Name, Name: s.Name, Version: s.Version, Metadata: orEmpty(s.Labels),
		CreatedAt: s.CreatedAt.UTC(), UpdatedAt: s.UpdatedAt.UTC(), Placeholder: netrules.Placeholder(s.Name),
	}
}

// secretName reads the ID or the name in the path.
func (c *call) secretName() string {
	if name, isID := strings.CutPrefix(c.path("secret"), secretIDPrefix); isID {
		return name
	}
	return strings.ToLower(c.path("secret"))
}

type secretVersion struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func (f *front) putSecret(c *call, name string, version secretVersion, exists bool, status int) (reply, error) {
	stored, err := f.Outbound.PutSecret(c.ctx, c.caller, name, values.Spec{Value: values.NewValue(version.Value), Labels: version.Metadata, Exists: &exists})
	if err != nil {
		return reply{}, err
	}
	return answer(status, newSecret(stored))
}

func (f *front) createSecret(c *call) (reply, error) {
	request, err := decode[struct {
		secretVersion
		Name       string `json:"name"`
		Randomized bool   `json:"randomizedPlaceholder"`
	}](c)
	name := strings.ToLower(request.Name)
	switch {
	case err != nil:
		return reply{}, err
	case request.Randomized:
		return reply{}, unsupported("randomizedPlaceholder", "")
	case strings.HasPrefix(name, secretIDPrefix):
		return reply{}, fault.Invalidf("a secret's name cannot begin with %s, as its ID does", secretIDPrefix)
	}
	return f.putSecret(c, name, request.secretVersion, false, http.StatusCreated)
}

func (f *front) updateSecret(c *call) (reply, error) {
	request, err := decode[secretVersion](c)
	if err != nil {
		return reply{}, err
	}
	return f.putSecret(c, c.secretName(), request, true, http.StatusOK)
}

func (f *front) getSecret(c *call) (reply, error) {
	stored, err := f.Outbound.Secrets.Get(c.ctx, c.caller, c.secretName(), values.Scope{})
	if err != nil {
		return reply{}, err
	}
	s := newSecret(stored)
	switch cmp.Or(c.query.Get("includePlaceholder"), "true") {
	case "true":
	case "false":
		s.Placeholder = ""
	default:
		return reply{}, fault.Invalidf("includePlaceholder is true or false")
	}
	return answer(http.StatusOK, s)
}

func (f *front) listSecrets(c *call) (reply, error) {
	page, err := c.page()
	if err != nil {
		return reply{}, err
	}
	found, err := f.Outbound.Secrets.ListOwn(c.ctx, c.caller, page)
	if err != nil {
		return reply{}, err
	}
	return answerPage(found, newSecret)
}

func (f *front) deleteSecret(c *call) (reply, error) {
	if err := c.noFields(); err != nil {
		return reply{}, err
	}
	return noContent, f.Outbound.DeleteSecret(c.ctx, c.caller, c.secretName(), values.Scope{})
}
