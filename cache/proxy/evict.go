package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/proxylog"
)

// Evict is [cache.Tiers.Evict]. It returns how many entries left this proxy's store.
func (p *Proxy) Evict(ctx context.Context, e cache.Eviction) int {
	if p.tiers == nil {
		return 0
	}
	evicted := p.tiers.Evict(ctx, e)
	p.log.write(proxylog.Row{Time: time.Now(), Evict: &e})
	return len(evicted)
}

// serveEvict confines a caller with a tenant or a credential to its own entries.
// One with neither is the operator.
func (p *Proxy) serveEvict(w http.ResponseWriter, r *http.Request) {
	var request proxylog.Posted
	if !decode(w, r, func(body []byte) error {
		err := request.Parse(body)
		return cmp.Or(err, checkEviction(request.Eviction))
	}) {
		return
	}
	e, from := request.Eviction, p.callerOf(r)
	if _, named := r.Header["X-Context"]; named {
		if e.Tenant = cmp.Or(e.Tenant, &from.tenant); *e.Tenant != from.tenant {
			fail(w, http.StatusForbidden, errors.New("context_id is not the tenant in X-Context"))
			return
		}
	}
	e.Credential = from.credential
	evicted := 0
	if request.UpstreamID == "" || request.UpstreamID == p.upstreamID() {
		evicted = p.Evict(r.Context(), e)
	}
	reply(w, map[string]int{"evicted": evicted, "remaining": p.tiers.Stats().Entries})
}

func checkEviction(e cache.Eviction) error {
	if e.Credential != "" {
		return errors.New("credential_id is not for a request to give: send the credential itself")
	}
	return errors.Join(
		check.Range("the length of context_id", len(*cmp.Or(e.Tenant, new(""))), 0, maxTenantBytes),
		check.Range("the length of query_text_prefix", len(e.QueryPrefix), 0, maxQueryBytes),
		check.AtLeast("older_than_secs", e.OlderThanSecs, 0),
	)
}
