package embed_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/assay/assay/embed"
)

func ExampleHashing() {
	texts := []string{"reset my password", "Password reset!", "track an order"}
	vectors, err := embed.Hashing{}.Embed(context.Background(), texts)
	if err != nil {
		log.Fatal(err)
	}
	for i, text := range texts {
		fmt.Printf("%.2f %s\n", dot(vectors[0], vectors[i]), text)
	}
	// Output:
	// 1.00 reset my password
	// 0.82 Password reset!
	// 0.00 track an order
}

// dot is the cosine of two unit vectors.
func dot(a, b []float32) (sum float32) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// loud is an Embedder that says what it is asked for.
type loud struct{}

func (loud) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	fmt.Println("embedding", texts)
	return embed.Hashing{}.Embed(ctx, texts)
}

func ExampleMemo() {
	memo := embed.NewMemo(loud{}, 1000)
	for _, texts := range [][]string{{"a", "b", "a"}, {"b", "c"}, {"c", "a"}} {
		if _, err := memo.Embed(context.Background(), texts); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// embedding [a b]
	// embedding [c]
}

func ExampleNewOpenAI() {
	// A stand-in for a compatible server. Without a URL, OpenAI itself is called.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"index": 1, "embedding": [0, 1]}, {"index": 0, "embedding": [1, 0]}]}`)
	}))
	defer server.Close()

	service, err := embed.NewOpenAI(embed.ServiceOptions{URL: server.URL, Model: "nomic-embed-text", Key: "my key"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(service.Embed(context.Background(), []string{"first", "second"}))
	fmt.Println(service.Embed(context.Background(), []string{"first", " "}))
	// Output:
	// [[1 0] [0 1]] <nil>
	// [] text 1: it is empty
}
