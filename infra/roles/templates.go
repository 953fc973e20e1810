package roles

import (
	"context"
	"time"

	"paddock/fleet/templates"
)

const (
	buildPeriod = 500 * time.Millisecond
	poolPeriod  = 2 * time.Second
)

func (s *Server) newTemplates(ServerOptions) *templates.Service {
	return templates.New(s.db, s.nodes, s.snapshots, s.trust.interception.RootPEM())
}

func (s *Server) openBuilds(context.Context, ServerOptions) error { return nil }

func (s *Server) startTemplateJobs(o ServerOptions) {
	s.closers.every(buildPeriod, "build the base template", o.Log, s.templates.BuildMissing)
	s.closers.every(poolPeriod, "build the templates that have a pool", o.Log, s.templates.BuildWanted)
	s.closers.every(poolPeriod, "place pools", o.Log, s.templates.PlacePools)
	s.closers.every(cleanUpPeriod, "clean up templates", o.Log, s.templates.Prune)
}
