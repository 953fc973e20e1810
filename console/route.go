package console

import (
	"strings"

	"paddock/tenants/members"
)

const (
	teamRoot     = root + "/t/"
	operatorRoot = root + "/operator"
)

// audience is who may reach a route.
type audience int

const (
	everyone audience = iota
	signedIn
	teamMembers
	operators
)

// A handler answers a visit. If it returns an error before it has written, that is shown.
type handler func(*visit) error

// route is one row of the table from which the router, and the test of every role, are made.
type route struct {
	method, path string
	audience     audience
	least        members.Role // for teamMembers
	handle       handler
	form         handler
	streams      bool
}

// public adds a route under /console that needs no sign-in. pattern is like "GET /sign-in".
func (s *server) public(pattern string, handle handler) *route {
	return s.add(root, pattern, route{audience: everyone, handle: handle})
}

// personal adds a route under /console for anyone who is signed in.
func (s *server) personal(pattern string, handle handler) *route {
	return s.add(root, pattern, route{audience: signedIn, handle: handle})
}

// team adds a route under /console/t/{team}, for its members who have at least a role.
func (s *server) team(pattern string, least members.Role, handle handler) *route {
	return s.add(teamRoot+"{team}", pattern, route{audience: teamMembers, least: least, handle: handle})
}

// operator adds a route under /console/operator. To anyone else it does not exist.
func (s *server) operator(pattern string, handle handler) *route {
	return s.add(operatorRoot, pattern, route{audience: operators, handle: handle})
}

func (s *server) add(prefix, pattern string, r route) *route {
	method, path, _ := strings.Cut(pattern, " ")
	r.method, r.path = method, strings.TrimSuffix(prefix+path, "/")
	s.routes = append(s.routes, &r)
	return &r
}

// orShow names the page that holds the route's form. When the route fails, that
// page is shown again, with the visit's problem and with what was typed.
func (r *route) orShow(form handler) { r.form = form }

// streamed leaves the body unread and unbounded, for the handler.
func (r *route) streamed() { r.streams = true }
