package console

import (
	"cmp"
	"encoding/json"
	"strconv"

	"paddock/fleet/terminal"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
)

func (s *server) terminalRoutes() {
	s.team("GET /sandboxes/{sandbox}/terminal", members.Developer, s.showTerminal)
	s.team("POST /sandboxes/{sandbox}/terminal", members.Developer, s.openShell)
	s.team("GET /sandboxes/{sandbox}/terminal/{process}", members.Developer, s.attachTerminal).streamed()
}

func (s *server) terminals() terminal.Service {
	return terminal.Service{Access: s.Access, Standing: s.Standing}
}

func (s *server) showTerminal(v *visit) error {
	_, view, err := s.openTab(v, web.TabTerminal)
	if err != nil {
		return err
	}
	return v.page(web.TerminalPage(view, v.value("process")))
}

// shell tells the terminal's script what to attach to, and how much that has written before.
type shell struct {
	Process id.Process `json:"process"`
	Written uint64     `json:"written"`
}

func (s *server) openShell(v *visit) error {
	found, err := s.findOrStartShell(v)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(v.w).Encode(found)
}

func (s *server) findOrStartShell(v *visit) (shell, error) {
	cols, colsErr := v.number("cols")
	rows, rowsErr := v.number("rows")
	if err := cmp.Or(colsErr, rowsErr); err != nil {
		return shell{}, err
	}
	if known := id.Process(v.value("process")); known.Valid() {
		process, err := s.Access.Process(v.ctx, v.target(), known)
		if err != nil && !fault.Is(err, fault.NotFound) {
			return shell{}, err
		}
		if process.GetPty() && process.GetExit() == nil {
			return shell{known, process.GetOutputOffset()}, nil
		}
	}
	started, err := s.terminals().StartShell(v.ctx, v.target(), cols, rows)
	return shell{Process: started}, err
}

func (s *server) attachTerminal(v *visit) error {
	offset, err := strconv.ParseUint(cmp.Or(v.value("offset"), "0"), 10, 64)
	if err != nil {
		return fault.Invalidf("offset must be a whole number")
	}
	session, err := s.terminals().Attach(v.ctx, v.target(), id.Process(v.param("process")), offset)
	if err != nil {
		return err
	}
	return session.Serve(v.w, v.r, terminal.SameOrigin)
}
