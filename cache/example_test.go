package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/assay/assay/cache"
)

func Example() {
	store, err := cache.New(cache.Options[string, int]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	_ = store.Set("answer", 42) // only a Size function gives Set a reason to fail

	fmt.Println(store.Get("answer"))
	fmt.Println(store.Get("question"))
	fmt.Println(store.Delete("question"), store.DeleteFunc(func(_ string, n int) bool { return n > 40 }))
	// Output:
	// 42 true
	// 0 false
	// false 1
}

func Example_byteCap() {
	store, err := cache.New(cache.Options[string, []byte]{
		MaxBytes: 1 << 10,
		Size:     func(_ string, page []byte) int64 { return int64(len(page)) },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Set("small", make([]byte, 100)))
	fmt.Println(store.Set("huge", make([]byte, 5000)))
	fmt.Println(store.Stats().Bytes)
	// Output:
	// <nil>
	// the value is too large for the cache: 5000 bytes
	// 100
}

func ExampleLoader_GetOrLoad() {
	now := time.Now()
	prices, err := cache.NewLoader(cache.Options[string, int]{Lifetime: cache.DefaultLifetime(), Now: func() time.Time { return now }})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close()
	ctx := context.Background()
	working := func(context.Context) (int, error) { return 3, nil }
	broken := func(context.Context) (int, error) { return 0, errors.New("the backend is down") }

	fmt.Println(prices.GetOrLoad(ctx, "tea", working))
	fmt.Println(prices.GetOrLoad(ctx, "tea", working))
	now = now.Add(2 * time.Hour)
	fmt.Println(prices.GetOrLoad(ctx, "tea", broken))
	now = now.Add(24 * time.Hour)
	fmt.Println(prices.GetOrLoad(ctx, "tea", broken))
	fmt.Println(prices.Invalidate("tea"), prices.Stats().Hits)
	// Output:
	// 3 miss <nil>
	// 3 hit <nil>
	// 3 frozen <nil>
	// 0 miss the backend is down
	// true 1
}

func ExampleSemantic() {
	answers, err := cache.NewSemantic[string, string](cache.SemanticOptions{Guard: cache.SameFacts})
	if err != nil {
		log.Fatal(err)
	}
	// The vectors would come from an embedder, such as those of package embed.
	if err := answers.Set("acme", "turn on alerts", []float32{1, 0.1}, "Settings > Alerts > On"); err != nil {
		log.Fatal(err)
	}
	ask := func(tenant, query string) {
		match, ok, _ := answers.Get(tenant, query, []float32{1, 0.2})
		fmt.Printf("%s, %s: %t %q\n", tenant, query, ok, match.Value)
	}
	ask("acme", "switch alerts on")
	ask("acme", "turn off alerts")
	ask("globex", "switch alerts on")
	// Output:
	// acme, switch alerts on: true "Settings > Alerts > On"
	// acme, turn off alerts: false ""
	// globex, switch alerts on: false ""
}

// A lookup is one request to the service behind the cache.
type lookup struct{ vector []float32 }

func (l lookup) Vector(context.Context) []float32       { return l.vector }
func (l lookup) Load(context.Context) ([]string, error) { return []string{"page-7"}, nil }

func ExampleTiers() {
	tiers, err := cache.NewTiers(cache.TierOptions[[]string]{
		Semantic:  &cache.SemanticOptions{Threshold: 0.95},
		Documents: func(pages []string) []string { return pages },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer tiers.Close()
	ctx := context.Background()
	ask := func(query string, vector ...float32) {
		reply, err := tiers.Get(ctx, cache.Key{Tenant: "acme", Query: query}, lookup{vector})
		fmt.Printf("%s %v %.2f %v\n", reply.Status, reply.Value, reply.Cosine, err)
	}
	ask("reset my password", 1, 0)
	ask("reset my password", 1, 0)
	ask("password reset", 1, 0.2)
	tiers.Evict(ctx, cache.Eviction{Documents: []string{"page-7"}})
	ask("password reset", 1, 0.2)
	fmt.Println(tiers.SemanticStats())
	// Output:
	// miss [page-7] 0.00 <nil>
	// hit [page-7] 0.00 <nil>
	// hit [page-7] 0.98 <nil>
	// miss [page-7] 0.00 <nil>
	// 1 0 0
}

// A shared tier of your own applies evictions by the same rule.
func ExampleEviction_Selects() {
	old := cache.Eviction{QueryPrefix: "reset", OlderThanSecs: 60}
	fmt.Println(old.Selects(cache.Key{Query: "reset my password"}, nil, time.Hour, true))
	// Output: true
}

func ExampleNormalizeQuery() {
	fmt.Printf("%q\n", cache.NormalizeQuery("  Reset\tmy  PASSWORD\n"))
	// Output: "reset my password"
}
