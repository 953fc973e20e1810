package rig

import "paddock/tenants/db"

// DB is the server's database, for a measure of a part that no request runs alone.
func (p *Paddock) DB() *db.DB { return p.db }
