// Command openapi prints the native API's OpenAPI document, for `make generate`.
package main

import (
	"fmt"
	"log"

	"paddock/api"
)

func main() {
	document, err := api.OpenAPI()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", document)
}
