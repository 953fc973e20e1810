package stripetest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

func (s *Server) catalogRoutes() {
	// A kind whose objects have a unique field refuses a second with the same value.
	for kind, unique := range map[string]string{
		"customers": "id", "products": "id", "coupons": "id", "prices": "lookup_key", "billing/meters": "event_name", "billing_portal/configurations": "id",
	} {
		s.route("POST /v1/"+kind, func(r *http.Request) reply {
			made := object{"id": cmp.Or(r.Form.Get("id"), s.newID(kind[:3])), "metadata": nested(r, "metadata")}
			for _, field := range []string{"name", "event_name", "lookup_key", "product", "unit_amount_decimal"} {
				if r.Form.Has(field) {
					made[field] = r.Form.Get(field)
				}
			}
			for _, field := range []string{"unit_amount", "amount_off"} {
				if r.Form.Has(field) {
					made[field] = number(r, field)
				}
			}
			if kind == "prices" {
				made["recurring"] = nested(r, "recurring")
			}
			if value, _ := made[unique].(string); s.find(kind, unique, value) != nil {
				return refuse(http.StatusBadRequest, "That is taken")
			}
			s.catalog[kind] = append(s.catalog[kind], made)
			return ok(made)
		})
		s.route("GET /v1/"+kind+"/{id}", func(r *http.Request) reply {
			if found := s.find(kind, "id", r.PathValue("id")); found != nil {
				return ok(found)
			}
			return refuse(http.StatusNotFound, "No such object")
		})
		s.route("GET /v1/"+kind, func(r *http.Request) reply {
			keys := nested(r, "lookup_keys")
			return ok(page(slices.DeleteFunc(slices.Clone(s.catalog[kind]), func(item object) bool {
				for _, key := range keys {
					if item["lookup_key"] == key {
						return false
					}
				}
				return len(keys) > 0
			})))
		})
	}
}

func (s *Server) find(kind, field, value string) object {
	for _, item := range s.catalog[kind] {
		if item[field] == value {
			return item
		}
	}
	return nil
}

// nested returns the form's fields that are spelled name[key].
func nested(r *http.Request, name string) map[string]string {
	fields := map[string]string{}
	for field := range r.Form {
		if key, ok := strings.CutPrefix(field, name+"["); ok {
			fields[strings.TrimSuffix(key, "]")] = r.Form.Get(field)
		}
	}
	return fields
}

// Count returns how many objects there are of a kind, named as in its URL.
func (s *Server) Count(kind string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.catalog[kind])
}

// Customer returns the ID of a tenant's customer, or "".
func (s *Server) Customer(tenant string) (id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, customer := range s.catalog["customers"] {
		if customer["metadata"].(map[string]string)["paddock_tenant"] == tenant {
			id = customer["id"].(string)
		}
	}
	return id
}
