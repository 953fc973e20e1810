package roles

import (
	"context"
	"paddock/fleet/templates"
	"time"
)

const buildPeriod = 500 * time.Millisecond

func (s *Server) newTemplates(ServerOptions) *templates.Service {
	return templates.New(s.db, s.nodes, s.snapshots, s.trust.interception.RootPEM())
}

func (s *Server) openBuilds(context.Context, ServerOptions) error { return nil }

func (s *Server) startTemplateJobs(o ServerOptions) {
	s.closers.every(buildPeriod, "build the base template", o.Log, s.templates.BuildMissing)
	s.closers.every(cleanUpPeriod, "clean up templates", o.Log, s.templates.Prune)
}
