package programs

import (
	"encoding/json"
	"log"
	"log/slog"
	"net/http"
	"os"
	"testing"
)

// TestMain also serves as a unit, for the local broker to run: "serve PORT".
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "serve" {
		log.Print("serving")
		log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[2], http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(os.Environ())
		})))
	}
	slog.SetDefault(silent)
	m.Run()
}
