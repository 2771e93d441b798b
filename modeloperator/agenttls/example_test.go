package agenttls_test

import (
	"log"
	"net/http"

	"github.com/chandler-go/chandler/modeloperator/agenttls"
)

func ExampleOpenAuthority() {
	authority, err := agenttls.OpenAuthority("ca.pem")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: ":17070"}
	if server.TLSConfig, err = authority.ServerConfig(); err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.ListenAndServeTLS("", ""))
}
