// Package account knows the sandbox's users and groups, and acts as one of them.
package account

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"paddock/vm/guestpb"
)

// User is an identity to run a process or a file call with.
type User struct {
	Name, Home, Shell string
	UID, GID          uint32
	Groups            []uint32
	// Folder is where relative paths start, if not at Home.
	Folder string
	// Privileged lifts the checks of file permissions in Act.
	Privileged bool
}

type group struct {
	name    string
	gid     uint32
	members []string
}

// Directory is the users and groups at one moment. It never changes.
type Directory struct {
	users  []User
	groups []group
}

// Parse reads the formats of /etc/passwd and /etc/group, skipping bad lines.
// Root is always known.
func Parse(passwd, groups string) *Directory {
	d := &Directory{}
	for line := range strings.Lines(passwd) {
		if f := fields(line); len(f) == 7 {
			uid, uidOK := parseID(f[2])
			gid, gidOK := parseID(f[3])
			if uidOK && gidOK {
				d.users = append(d.users, User{Name: f[0], UID: uid, GID: gid, Home: absolute(f[5]), Shell: f[6]})
			}
		}
	}
	for line := range strings.Lines(groups) {
		if f := fields(line); len(f) == 4 {
			if gid, ok := parseID(f[2]); ok {
				d.groups = append(d.groups, group{f[0], gid, strings.Split(f[3], ",")})
			}
		}
	}
	d.users = append(d.users, User{Name: "root", Home: "/root"})
	d.groups = append(d.groups, group{name: "root"})
	return d
}

func fields(line string) []string {
	line = strings.TrimSpace(line)
	if line == "" || line[0] == '#' || line[0] == ':' || strings.ContainsRune(line, 0) {
		return nil
	}
	return strings.Split(line, ":")
}

func absolute(home string) string {
	if strings.HasPrefix(home, "/") {
		return home
	}
	return "/"
}

// parseID refuses the largest value, which system calls read as "unchanged".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}

// Lookup resolves "user" or "user:group", where each is a name or a number.
// Empty means guestpb.DefaultUser. A number needs no entry.
func (d *Directory) Lookup(spec string) (User, error) {
	if len(spec) > guestpb.MaxIDBytes {
		return User{}, guestpb.Invalidf("the user is longer than %d bytes", guestpb.MaxIDBytes)
	}
	name, groupName, hasGroup := strings.Cut(cmp.Or(spec, guestpb.DefaultUser), ":")
	user, ok := d.user(name)
	if !ok {
		return User{}, guestpb.Errorf(guestpb.Cause_CAUSE_UNKNOWN_USER, "the sandbox has no user %q", name)
	}
	if hasGroup {
		if user.GID, ok = d.gid(groupName); !ok {
			return User{}, guestpb.Errorf(guestpb.Cause_CAUSE_UNKNOWN_USER, "the sandbox has no group %q", groupName)
		}
	}
	user.Groups = []uint32{user.GID}
	for _, g := range d.groups {
		if slices.Contains(g.members, user.Name) && !slices.Contains(user.Groups, g.gid) {
			user.Groups = append(user.Groups, g.gid)
		}
	}
	return user, nil
}

func (d *Directory) user(name string) (User, bool) {
	if i := slices.IndexFunc(d.users, func(u User) bool { return u.Name == name }); i >= 0 {
		return d.users[i], true
	}
	uid, ok := parseID(name)
	if !ok {
		return User{}, false
	}
	return d.byUID(uid), true
}

func (d *Directory) byUID(uid uint32) User {
	if i := slices.IndexFunc(d.users, func(u User) bool { return u.UID == uid }); i >= 0 {
		return d.users[i]
	}
	return User{Name: strconv.FormatUint(uint64(uid), 10), Home: "/", UID: uid, GID: uid}
}

func (d *Directory) gid(name string) (uint32, bool) {
	if i := slices.IndexFunc(d.groups, func(g group) bool { return g.name == name }); i >= 0 {
		return d.groups[i].gid, true
	}
	return parseID(name)
}

// UserName returns a user's name, or else the number.
func (d *Directory) UserName(uid uint32) string { return d.byUID(uid).Name }

// GroupName returns a group's name, or else the number.
func (d *Directory) GroupName(gid uint32) string {
	if i := slices.IndexFunc(d.groups, func(g group) bool { return g.gid == gid }); i >= 0 {
		return d.groups[i].name
	}
	return strconv.FormatUint(uint64(gid), 10)
}
