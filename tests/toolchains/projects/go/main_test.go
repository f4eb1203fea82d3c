package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestALocalServer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, total(2))
	}))
	defer server.Close()
	response, err := http.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	if body, _ := io.ReadAll(response.Body); string(body) != "42" {
		t.Fatalf("got %q", body)
	}
}
