package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"paddock/infra/bench/report"
	"paddock/infra/postgres"
	"paddock/infra/roles"
	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/id"
	"paddock/tenants/members"
)

const (
	manyPastSandboxes, fewPastSandboxes = 100_000, 10_000
	// presentSandboxes fill one page. They lie evenly among the past ones, so that a scan would have to pass them all.
	presentSandboxes = 50
)

const fillSandboxes = `
INSERT INTO sandboxes (id, tenant_id, state, seq, template, vcpus, memory_mib, disk_mib, env, labels,
    reserved_memory_mib, reserved_disk_mib, generation, timing, schedule, end_reason, created_at)
SELECT 'sb' || left(md5(n::text), 20), $1, CASE WHEN n % ($2::int / $3::int + 1) = 0 THEN 'suspended' ELSE 'deleted' END, 1, 'base', 1, 512, 4096, '{}',
    jsonb_build_object('run', n::text), 0, 0, 1, '{}', '{}', '', now() - n * interval '1 minute'
FROM generate_series(1, $2::int + $3::int) n`

func consoleList(ctx context.Context, l *lab) ([]report.Comparison, error) {
	var arms []arm
	for _, past := range []int{manyPastSandboxes, fewPastSandboxes} {
		list, err := l.startConsole(ctx, past)
		if err != nil {
			return nil, err
		}
		arms = append(arms, list(""), list("?state=deleted"))
	}
	series, err := interleave(ctx, plan{rounds: 10 * l.options.Samples, warmUp: true}, arms...)
	if err != nil {
		return nil, err
	}
	compare := func(name, what string, i int) report.Comparison {
		return report.Comparison{
			Name: name, Unit: report.Milliseconds, Target: report.AtMost(1.5),
			Measured: report.Series{What: fmt.Sprintf("%s, with %d past sandboxes", what, manyPastSandboxes), Samples: series[i]},
			Baseline: report.Series{What: fmt.Sprintf("with %d", fewPastSandboxes), Samples: series[i+2]},
		}
	}
	return []report.Comparison{compare("console-list", "the console's list of sandboxes", 0), compare("console-list-past", "its list of the deleted ones", 1)}, nil
}

// startConsole starts a server on a database of its own, whose one team has so many past sandboxes.
// It returns the arms that time that team's list under a query, from the request to the last byte.
func (l *lab) startConsole(ctx context.Context, past int) (func(query string) arm, error) {
	l.progress(fmt.Sprintf("writing %d past sandboxes", past))
	dir := filepath.Join(l.dir, fmt.Sprint("console-", past))
	store, err := postgres.Start(ctx, dir+"-postgres")
	if err != nil {
		return nil, err
	}
	l.after.Add(store.Stop)
	team, link, err := fillTeam(ctx, store.URL(), past)
	if err != nil {
		return nil, err
	}
	options := l.options.Roles.Server
	options.Data, options.DatabaseURL, options.Listen, options.RPCListen, options.Log = dir, store.URL(), "127.0.0.1:0", "127.0.0.1:0", slog.New(slog.DiscardHandler)
	server, err := roles.StartServer(ctx, options)
	if err != nil {
		return nil, err
	}
	l.after.Add(server.Close)

	jar, _ := cookiejar.New(nil) // it cannot fail
	browser, origin := &http.Client{Jar: jar, Transport: &http.Transport{}}, "http://"+server.Address.String()
	_, err = fetchPage(ctx, browser, origin+link)
	return func(query string) arm {
		return func() (float64, error) {
			return timed(func() error {
				page, err := fetchPage(ctx, browser, origin+"/console/t/"+string(team)+"/sandboxes"+query)
				if rows := bytes.Count(page, []byte("/sandboxes/sb")); err == nil && rows != presentSandboxes {
					return fmt.Errorf("the list has %d rows, not %d", rows, presentSandboxes)
				}
				return err
			})
		}
	}, err
}

func fillTeam(ctx context.Context, databaseURL string, past int) (team id.Tenant, signInLink string, err error) {
	database, err := db.Open(ctx, databaseURL)
	if err != nil {
		return "", "", err
	}
	defer database.Close()
	tenant, err := directory.New(database).Ensure(ctx, "bench", tenants.Enterprise)
	if err != nil {
		return "", "", err
	}
	owner, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return "", "", err
	}
	defer owner.Close(ctx)
	if _, err := database.System().Exec(ctx, fillSandboxes, tenant.ID, past, presentSandboxes); err != nil {
		return "", "", err
	}
	// Autovacuum would do this in the middle of the measure.
	if _, err := owner.Exec(ctx, "VACUUM ANALYZE sandboxes"); err != nil {
		return "", "", err
	}
	signInLink, err = members.NewOperations(database).SignInLink(ctx, tenant.ID, "bench@localhost", members.Viewer)
	return tenant.ID, signInLink, err
}

func fetchPage(ctx context.Context, browser *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := browser.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the console answered %s", response.Status)
	}
	return io.ReadAll(response.Body)
}
