package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/embed"
)

func Example() {
	ctx, embedder := context.Background(), embed.Hashing{}
	documents, err := proxy.EmbedDocuments(ctx, embedder, []string{"how to reset a password", "when a refund arrives"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	var index proxy.Index
	if err := index.Upsert(ctx, documents); err != nil {
		log.Fatal(err)
	}
	p, err := proxy.New(proxy.Options{Backend: &index, Embedder: embedder})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	// A server would call proxy.Serve(ctx, listener, p).
	for range 2 {
		w := httptest.NewRecorder()
		p.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/query", strings.NewReader(`{"query": "my refund"}`)))
		var reply struct {
			Results []proxy.Result
			Status  string `json:"cache_status"`
		}
		if err := json.NewDecoder(w.Body).Decode(&reply); err != nil {
			log.Panic(err)
		}
		fmt.Printf("%s: %s\n", reply.Status, reply.Results[0].Content)
	}
	// Output:
	// miss: when a refund arrives
	// hit: when a refund arrives
}
