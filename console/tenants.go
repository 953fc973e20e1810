package console

import (
	"net/url"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
	"paddock/web"
)

const tenantsPage = operatorRoot + "/tenants"

func (s *server) tenantRoutes() {
	s.operator("GET /tenants", s.listTenants)
	s.operator("GET /tenants/{tenant}", s.showTenant)
	s.operator("POST /tenants/{tenant}/plan", s.govern("The plan is changed.", s.setPlan)).orShow(s.showTenant)
	s.operator("POST /tenants/{tenant}/limits", s.govern("The limits are in force.", s.setLimits)).orShow(s.showTenant)
	s.operator("POST /tenants/{tenant}/freeze", s.govern("The tenant is frozen, and its sandboxes are being suspended.", s.freeze)).orShow(s.showTenant)
	s.operator("POST /tenants/{tenant}/thaw", s.govern("The tenant is thawed, and can wake its sandboxes.", s.thaw)).orShow(s.showTenant)
}

func (s *server) listTenants(v *visit) error {
	page, err := s.findTenants(v)
	if err != nil {
		return err
	}
	view := web.Tenants{Filter: v.form(), Paging: v.paging(tenantsPage, page.Next)}
	for _, tenant := range page.Items {
		status, err := s.Directory.Status(v.ctx, tenant.ID)
		if fault.Is(err, fault.NotFound) { // deleted meanwhile
			continue
		} else if err != nil {
			return err
		}
		view.Rows = append(view.Rows, tenantRow(tenant, status))
	}
	return v.page(web.TenantsPage(view))
}

func (s *server) findTenants(v *visit) (none tenants.Page[tenants.Tenant], _ error) {
	if v.text("find") == "" {
		return s.Directory.List(v.ctx, v.pageRequest())
	}
	if tenants.CheckText("find", v.text("find"), maxFormBytes) != nil {
		return none, nil //nolint:nilerr // no tenant has such a name
	}
	tenant, err := s.Directory.Find(v.ctx, v.text("find"))
	if fault.Is(err, fault.NotFound) {
		return none, nil
	}
	return tenants.Page[tenants.Tenant]{Items: []tenants.Tenant{tenant}}, err
}

func tenantRow(tenant tenants.Tenant, status quota.Status) web.TenantRow {
	row := web.TenantRow{
		ID: string(tenant.ID), Name: tenant.Name, Plan: status.Plan.Title, State: "active", Created: tenant.CreatedAt,
		Sandboxes: web.Count(status.Used[quota.Sandboxes]), Memory: mebibytes(status.Used[quota.MemoryMiB]), Stored: web.Bytes(status.Used[quota.StoredBytes]),
	}
	if len(status.Holds) > 0 {
		row.State = string(status.Holds[0])
	}
	return row
}

func (s *server) tenantOf(v *visit) (tenants.Tenant, error) {
	if !id.Tenant(v.param("tenant")).Valid() {
		return tenants.Tenant{}, fault.Missing("tenant")
	}
	return s.Directory.Find(v.ctx, v.param("tenant"))
}

func (s *server) showTenant(v *visit) error {
	tenant, err := s.tenantOf(v)
	if err != nil {
		return err
	}
	status, err := s.Directory.Status(v.ctx, tenant.ID)
	if err != nil {
		return err
	}
	plans, err := s.Directory.Plans(v.ctx)
	if err != nil {
		return err
	}
	view := web.Tenant{
		TenantRow: tenantRow(tenant, status), Frozen: status.Holds.Has(quota.Frozen), PlanName: string(status.Plan.Name),
		Plans: each(plans, func(p quota.Plan) web.Option { return web.Option{Value: string(p.Name), Label: p.Title} }),
		Form:  v.formNamed("limits"), Refusal: v.refusal(),
	}
	for _, limit := range quota.AllLimits() {
		row := web.LimitRow{Name: string(limit), OfPlan: "unlimited", Default: status.Plan.Limits.Text(limit)}
		if most := status.Plan.Limits.Of(limit); most != quota.Unlimited {
			row.OfPlan = web.Count(most)
		}
		if used, counted := status.Used[limit]; counted {
			row.Used = web.Count(used)
		}
		view.Limits = append(view.Limits, row)
	}
	if view.Form.Error == "" {
		view.Form.Values = url.Values{}
		for limit := range status.Overrides {
			view.Form.Values.Set(string(limit), status.Overrides.Text(limit))
		}
	}
	return v.page(web.TenantPage(view))
}

// govern returns the handler of an operator's change to the tenant that the path names.
func (s *server) govern(news string, change func(*visit, tenants.Caller) error) handler {
	return func(v *visit) error {
		tenant, err := s.tenantOf(v)
		if err != nil {
			return err
		}
		if err := change(v, v.operatorIn(tenant.ID)); err != nil {
			return err
		}
		return v.done(tenantsPage+"/"+string(tenant.ID), news)
	}
}

func (s *server) setPlan(v *visit, by tenants.Caller) error {
	return s.Directory.SetPlan(v.ctx, by, tenants.Plan(v.value("plan")))
}

func (s *server) setLimits(v *visit, by tenants.Caller) (err error) {
	set, reset := quota.Limits{}, []quota.Limit{}
	for _, limit := range quota.AllLimits() {
		if text := v.text(string(limit)); text == "" {
			reset = append(reset, limit)
		} else if set[limit], err = quota.ParseLimit(limit, text); err != nil {
			return fault.Invalidf("%s", err)
		}
	}
	return s.Directory.SetLimits(v.ctx, by, set, reset)
}

func (s *server) freeze(v *visit, by tenants.Caller) error { return s.Directory.Freeze(v.ctx, by) }

func (s *server) thaw(v *visit, by tenants.Caller) error { return s.Directory.Thaw(v.ctx, by) }
