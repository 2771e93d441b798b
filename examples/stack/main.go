// Command stack is the web server of model.yaml, where it is called stack-web. It
// records each visit in PostgreSQL, and counts those of each greeting in Redis.
// Nothing in it knows of Chandler. The manual is docs/hosts.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const timeout = 30 * time.Second

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: stack-web HOST:PORT")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", &site{greeting: os.Getenv("GREETING")})
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: timeout}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}

type site struct {
	greeting string

	// mu guards the one connection, which is made again if it is lost.
	mu sync.Mutex
	db *pgx.Conn
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	visit, dbErr := s.record(ctx)
	count, cacheErr := increment(ctx, "greeting:"+s.greeting)
	if err := errors.Join(dbErr, cacheErr); err != nil {
		log.Print(err)
		http.Error(w, "cannot record this visit", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "%s: visit %d in PostgreSQL, greeting %d in Redis\n", s.greeting, visit, count)
}

func (s *site) record(ctx context.Context) (visit int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil || s.db.Ping(ctx) != nil {
		if s.db, err = pgx.Connect(ctx, os.Getenv("DATABASE_URL")); err != nil {
			return 0, err
		}
	}
	err = s.db.QueryRow(ctx, "insert into visits default values returning id").Scan(&visit)
	return visit, err
}

// increment speaks just enough of Redis's protocol to need no client library.
func increment(ctx context.Context, key string) (int64, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(os.Getenv("CACHE_HOST"), os.Getenv("CACHE_PORT")))
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))

	replies, reply := bufio.NewReader(conn), ""
	for _, command := range [][2]string{{"AUTH", os.Getenv("CACHE_PASSWORD")}, {"INCR", key}} {
		// If this fails, so does the read.
		fmt.Fprintf(conn, "*2\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(command[0]), command[0], len(command[1]), command[1])
		if reply, err = replies.ReadString('\n'); err != nil {
			return 0, fmt.Errorf("redis: %w", err)
		}
		if reply = strings.TrimSpace(reply); strings.HasPrefix(reply, "-") {
			return 0, fmt.Errorf("redis: %s", reply[1:])
		}
	}
	return strconv.ParseInt(strings.TrimPrefix(reply, ":"), 10, 64)
}
