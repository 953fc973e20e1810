package templates

import (
	"regexp"
	"strings"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	// Base is the name of the platform's default template.
	Base = "base"
	// DefaultTag is the tag that a name alone means.
	DefaultTag = "default"
	// Prefix may come before any name. In a Dockerfile's FROM it tells a template from an image.
	Prefix = "paddock/"
	// MaxNameBytes bounds a name or a tag.
	MaxNameBytes = 128
)

var (
	namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	tagPattern  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)
)

// CheckName refuses a name that a tenant's template cannot have.
func CheckName(name string) error {
	if _, taken := Platform(name); taken {
		return fault.New(fault.Invalid, "name_reserved", "%q is one of the platform's templates; choose another name", name)
	}
	if len(name) > MaxNameBytes || !namePattern.MatchString(name) {
		return fault.Invalidf("%.80q cannot name a template: use up to %d of a-z, 0-9, -, _ and ., starting with a letter or digit", name, MaxNameBytes)
	}
	if id.Template(name).Valid() || id.Build(name).Valid() || id.Checkpoint(name).Valid() {
		return fault.Invalidf("%q cannot name a template, since it has the form of an ID", name)
	}
	return nil
}

// CheckTag refuses what cannot be a tag.
func CheckTag(tag string) error {
	if len(tag) > MaxNameBytes || !tagPattern.MatchString(tag) || id.Build(tag).Valid() {
		return fault.Invalidf("%.80q cannot be a tag: use up to %d letters, digits, -, _ and ., not starting with - or ., and not a build's ID", tag, MaxNameBytes)
	}
	return nil
}

// Ref is a parsed reference to a build.
type Ref struct {
	Template string // a name or an ID; empty if the build's ID is all that was given
	Tag      string // empty if none was given
	Build    id.Build
}

// ParseRef reads NAME, NAME:TAG, NAME:BUILD or BUILD, where NAME may be a template's ID.
// What cannot be a reference is a template that does not exist.
func ParseRef(text string) (Ref, error) {
	name, tag, tagged := strings.Cut(strings.TrimPrefix(text, Prefix), ":")
	switch {
	case len(name) > MaxNameBytes || !namePattern.MatchString(name):
		return Ref{}, ErrMissing(text)
	case !tagged && id.Build(name).Valid():
		return Ref{Build: id.Build(name)}, nil
	case id.Build(tag).Valid():
		return Ref{Template: name, Build: id.Build(tag)}, nil
	case tagged && CheckTag(tag) != nil:
		return Ref{}, ErrMissing(text)
	}
	return Ref{Template: name, Tag: tag}, nil
}

// ErrMissing is the fault for a reference that means nothing to its tenant.
func ErrMissing(ref string) error {
	return fault.New(fault.NotFound, "template_not_found", "there is no template %.300q, or it lacks that tag; a name alone means the tag %q", ref, DefaultTag)
}
