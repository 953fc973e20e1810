package sso

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"paddock/tenants"
	"paddock/tenants/members"
)

const maxSubjectBytes = 255

// User is what a provider says of someone.
type User struct {
	Subject, Email, Name string
	Groups               []string
}

type claims map[string]json.RawMessage

// text is empty for a claim that is absent, or not a string.
func (c claims) text(name string) (text string) {
	_ = json.Unmarshal(c[name], &text)
	return text
}

// texts reads a list, or one string.
func (c claims) texts(name string) (texts []string) {
	if one := c.text(name); one != "" {
		return []string{one}
	}
	_ = json.Unmarshal(c[name], &texts)
	return texts
}

// identify checks the ID token. The library checks its signature, issuer, audience and expiry, and leaves us the rest.
func identify(ctx context.Context, provider *oidc.Provider, settings Settings, token *oauth2.Token, nonce string) (User, error) {
	raw, _ := token.Extra("id_token").(string)
	var said claims
	verified, err := provider.VerifierContext(ctx, &oidc.Config{ClientID: settings.ClientID}).Verify(ctx, raw)
	if err == nil {
		err = verified.Claims(&said)
	}
	switch party := said.text("azp"); {
	case err != nil:
		return User{}, refusal("sso_token", "the provider's ID token is not valid").Because(err)
	case subtle.ConstantTimeCompare([]byte(verified.Nonce), []byte(nonce)) != 1:
		return User{}, refusal("sso_nonce", "the provider's ID token was made for another sign-in")
	case party != settings.ClientID && (party != "" || len(verified.Audience) > 1):
		return User{}, refusal("sso_party", "the provider's ID token was made for another client")
	case verified.Subject == "" || tenants.CheckName("", verified.Subject, maxSubjectBytes) != nil:
		return User{}, refusal("sso_token", "the provider's ID token has no usable subject")
	}
	if (said["email"] == nil || said[settings.GroupsClaim] == nil) && provider.UserInfoEndpoint() != "" {
		// Many providers keep the ID token thin. An answer that the rules do not need may fail.
		if err := said.complete(ctx, provider, token, verified.Subject); err != nil && (said["email"] == nil || len(settings.GroupRoles) > 0) {
			return User{}, err
		}
	}
	return said.user(verified.Subject, settings.GroupsClaim)
}

// complete adds the claims that only the UserInfo endpoint has.
func (c claims) complete(ctx context.Context, provider *oidc.Provider, token *oauth2.Token, subject string) error {
	var more claims
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err == nil {
		err = info.Claims(&more)
	}
	if err != nil || info.Subject != subject {
		return refusal("sso_userinfo", "the provider did not describe the user whom it signed in").Because(err)
	}
	for name, value := range more {
		if c[name] == nil {
			c[name] = value
		}
	}
	return nil
}

func (c claims) user(subject, groupsClaim string) (User, error) {
	email, err := members.NormalEmail(c.text("email"))
	if err != nil {
		return User{}, refusal("sso_email", "the provider gave no email address: let this client have the scope email")
	}
	// Some providers never send the claim, and some send it as a string.
	if verified, sent := c["email_verified"]; sent && strings.Trim(string(verified), `"`) != "true" {
		return User{}, refusal("sso_email", "the provider has not verified the address %s", email)
	}
	name := strings.TrimSpace(c.text("name"))
	if tenants.CheckName("", name, members.MaxNameBytes) != nil {
		name = ""
	}
	return User{Subject: subject, Email: email, Name: cmp.Or(name, email), Groups: c.texts(groupsClaim)}, nil
}
