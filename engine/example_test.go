package engine_test

import (
	"fmt"
	"log"

	"github.com/ringside-proxy/ringside/engine"
)

func Example() {
	store, err := engine.Open(engine.Options{}) // with a Dir, it keeps its data
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	session := store.NewSession()
	defer session.Close()
	fmt.Printf("%q\n", session.Execute(nil, [][]byte{[]byte("INCR"), []byte("visits")}))
	// Output: ":1\r\n"
}
