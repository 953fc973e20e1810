// Fetch prints the protocol and the status with which a URL answers.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
)

func main() {
	reply, err := http.Get(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Proto, reply.Status)
}
