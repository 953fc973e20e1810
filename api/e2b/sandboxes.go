package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"paddock/api/e2b/envd"
	"paddock/api/e2b/netrules"
	"paddock/fleet"
	"paddock/fleet/previews"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// The states that E2B has.
const (
	running = "running"
	paused  = "paused"
)

var nativeStates = map[string][]fleet.State{running: {fleet.Running}, paused: {fleet.Paused, fleet.Suspended}}

type listedSandbox struct {
	Sandbox   id.Sandbox        `json:"sandboxID"`
	Template  string            `json:"templateID"`
	Alias     string            `json:"alias"`
	Client    string            `json:"clientID"`
	Version   string            `json:"envdVersion"`
	State     string            `json:"state"`
	StartedAt time.Time         `json:"startedAt"`
	EndAt     time.Time         `json:"endAt"`
	CPUs      int               `json:"cpuCount"`
	MemoryMiB int               `json:"memoryMB"`
	DiskMiB   int               `json:"diskSizeMB"`
	Metadata  map[string]string `json:"metadata"`
	Retention *seconds          `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time        `json:"expiresAt"`
}

func listed(sb fleet.Sandbox) listedSandbox {
	l := listedSandbox{
		Sandbox: sb.ID, Template: sb.Template, Alias: sb.Template, Client: clientID, Version: envd.Version, State: running,
		StartedAt: sb.CreatedAt.UTC(), EndAt: cmp.Or(sb.Schedule.Deadline, sb.Schedule.SuspendedAt, sb.CreatedAt.Add(sb.Timing.Timeout)).UTC(),
		CPUs: sb.Size.VCPUs, MemoryMiB: sb.Size.MemoryMiB, DiskMiB: sb.Size.DiskMiB, Metadata: orEmpty(sb.Labels),
	}
	if sb.State == fleet.Paused || sb.State == fleet.Suspended {
		l.State = paused
	}
	if retention := sb.Timing.Retention; retention > 0 {
		l.Retention = new(seconds(retention / time.Second))
		if sb.State == fleet.Suspended {
			l.ExpiresAt = new(sb.Schedule.SuspendedAt.Add(retention).UTC())
		}
	}
	return l
}

type sandboxDetail struct {
	listedSandbox
	AccessToken string `json:"envdAccessToken"`
	Domain      string `json:"domain,omitzero"`
	Internet    *bool  `json:"allowInternetAccess"`
	PauseMode   string `json:"pauseMode,omitzero"`
	Lifecycle   struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	Network struct {
		netrules.Lists
		Public   bool   `json:"allowPublicTraffic"`
		HostMask string `json:"maskRequestHost,omitzero"`
	} `json:"network"`
}

// liveSandbox returns the sandbox that the path names, unless it has ended.
func (f *front) liveSandbox(c *call) (fleet.Sandbox, error) {
	sb, err := f.Fleet.Sandbox(c.ctx, c.caller, c.sandbox())
	if err == nil && sb.EndedAt != nil {
		return fleet.Sandbox{}, fault.Missing("sandbox")
	}
	return sb, err
}

func (f *front) info(c *call) (reply, error) {
	sb, err := f.liveSandbox(c)
	if err != nil {
		return reply{}, err
	}
	ports, portsErr := f.Previews.List(c.ctx, c.caller, sb.ID)
	shown, shownErr := f.loadShown(c, sb.ID)
	if err := cmp.Or(portsErr, shownErr); err != nil {
		return reply{}, err
	}
	d := sandboxDetail{listedSandbox: listed(sb), AccessToken: envd.AccessToken(f.Signer, c.caller, sb.ID), Domain: f.Previews.Domain().String()}
	d.Network.Public, d.Network.HostMask = ports.Traffic == previews.TrafficPublic, ports.HostMask
	if shown.Digest == digest(sb.Egress.Own) { // or the native API has changed the rules since
		d.Network.Lists, d.Internet = shown.Lists, shown.Internet
	}
	d.Lifecycle.OnTimeout, d.Lifecycle.AutoResume = "kill", sb.Timing.AutoWake
	if sb.Timing.OnTimeout == fleet.SuspendOnTimeout {
		d.Lifecycle.OnTimeout = "pause"
	}
	if sb.Schedule.DiskOnly {
		d.PauseMode = "filesystem"
	} else if d.State == paused {
		d.PauseMode = "full"
	}
	return answer(http.StatusOK, d)
}

func (f *front) list(c *call) (reply, error) {
	search, err := parseSearch(c.query)
	page, pageErr := c.page()
	if err := cmp.Or(err, pageErr); err != nil {
		return reply{}, err
	}
	if id.Template(search.Template).Valid() { // a sandbox keeps only its template's name
		if template, err := f.Builds.Template(c.ctx, c.caller, search.Template); err == nil {
			search.Template = template.Name
		} else if !fault.Is(err, fault.NotFound) {
			return reply{}, err
		}
	}
	found, err := f.Fleet.Search(c.ctx, c.caller, search, page)
	if err != nil {
		return reply{}, err
	}
	return answerPage(found, listed)
}

func parseSearch(query url.Values) (search fleet.Search, err error) {
	search.Template = query.Get("template")
	for state := range strings.SplitSeq(cmp.Or(strings.Join(query["state"], ","), running+","+paused), ",") {
		if nativeStates[state] == nil {
			return search, fault.Invalidf("a state is %s or %s", running, paused)
		}
		search.States = append(search.States, nativeStates[state]...)
	}
	order := cmp.Or(query.Get("order"), "desc")
	if search.OldestFirst = order == "asc"; !search.OldestFirst && order != "desc" {
		return search, fault.Invalidf("order is asc or desc")
	}
	if since := query.Get("startedAfter"); since != "" {
		if search.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return search, fault.Invalidf("startedAfter must be a time like 2030-01-31T12:00:00Z")
		}
	}
	search.Labels, err = parseMetadata(query.Get("metadata"))
	return search, err
}

// parseMetadata reads a query string whose names and values were escaped before it was made.
func parseMetadata(text string) (map[string]string, error) {
	malformed := fault.Invalidf("metadata must be a query string, with each name once")
	pairs, err := url.ParseQuery(text)
	if err != nil {
		return nil, malformed
	}
	labels := map[string]string{}
	for escaped, values := range pairs {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(values[0])
		if _, twice := labels[name]; nameErr != nil || valueErr != nil || twice || len(values) > 1 {
			return nil, malformed
		}
		labels[name] = value
	}
	return labels, nil
}
