package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote/enroll"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/httpserver"
)

// This file is the host's own API. A real host has its users' API here.

// serveAdmin serves on a Unix socket that only the controller's user can open.
func serveAdmin(ctx context.Context, c enroll.Controller, socket string) error {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(io.Writer, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				http.Error(w, err.Error(), getHTTPStatus(err))
			}
		})
	}
	handleModel := func(pattern string, serve func(io.Writer, *http.Request, *store.Store) error) {
		handle(pattern, func(w io.Writer, r *http.Request) error {
			model, err := c.Models.Open(r.Context(), store.Config{Model: state.Model{Name: r.PathValue("model")}, MustExist: pattern != "PUT /models/{model}"})
			if err != nil {
				return err
			}
			return cmp.Or(serve(w, r, model), model.Close())
		})
	}
	handle("GET /models", func(w io.Writer, r *http.Request) error {
		models, err := c.Models.ListModels(r.Context())
		for _, model := range models {
			fmt.Fprintln(w, model.Name, model.UUID)
		}
		return err
	})
	handleModel("PUT /models/{model}", listStorage)
	handleModel("GET /models/{model}", listStorage)
	handleModel("DELETE /models/{model}", func(_ io.Writer, r *http.Request, model *store.Store) error {
		if err := model.RemoveModel(r.Context()); err != nil {
			return err
		}
		if err := model.WaitRemoved(r.Context(), model.Model().Ref()); err != nil {
			return err
		}
		return c.Models.DropModel(r.Context(), model.Model().Name)
	})
	handle("DELETE /damaged-models/{model}", func(_ io.Writer, r *http.Request) error {
		return c.Models.DropDamagedModel(r.Context(), r.PathValue("model"))
	})
	handleModel("POST /models/{model}/machines/{machine}", func(w io.Writer, r *http.Request, model *store.Store) error {
		conf, err := c.Enroll(r.Context(), model, r.PathValue("machine"), cmp.Or(r.FormValue("dir"), "/var/lib/chandler"))
		if err != nil {
			return err
		}
		content, err := conf.Marshal()
		fmt.Fprintf(w, "%s", content)
		return err
	})
	handleModel("DELETE /models/{model}/machines/{machine}", func(_ io.Writer, r *http.Request, model *store.Store) error {
		return enroll.Revoke(r.Context(), model, r.PathValue("machine"))
	})
	handleModel("PUT /models/{model}/machines/{machine}/storage/{name}", addStorage)
	handleModel("DELETE /models/{model}/storage/{name}", destroyStorage)

	return httpserver.Run(ctx, httpserver.Config{Handler: mux, Listen: func(context.Context) (net.Listener, error) {
		if conn, err := net.Dial("unix", socket); err == nil {
			return nil, cmp.Or(conn.Close(), fmt.Errorf("another controller serves %s", socket))
		}
		_ = os.Remove(socket) // A killed controller leaves its socket behind.
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return nil, err
		}
		return listener, os.Chmod(socket, 0o600)
	}})
}

func getHTTPStatus(err error) int {
	switch {
	case errors.Is(err, errors.NotFound):
		return http.StatusNotFound
	case errors.Is(err, errors.NotValid), errors.Is(err, state.ErrNotAlive):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// listStorage prints the name, the machine, the status and the path of each filesystem.
func listStorage(w io.Writer, r *http.Request, model *store.Store) error {
	items, err := model.StorageRecords(r.Context())
	for _, item := range items {
		line := []any{item.Ref.Name, "machine-" + item.Scope.Machine, item.Status}
		if item.Stale || item.Status.Value == "" {
			line[2] = state.Waiting("waiting for the agent")
		} else if len(item.Attachments) > 0 && item.Attachments[0].Info != nil {
			line = append(line, item.Attachments[0].Info.Path)
		}
		fmt.Fprintln(w, line...)
	}
	return err
}

// findStorage returns the record that the request names.
func findStorage(r *http.Request, model *store.Store) (state.Storage, error) {
	items, err := model.StorageRecords(r.Context())
	for _, item := range items {
		if item.Ref.Name == r.PathValue("name") {
			return item, nil
		}
	}
	return state.Storage{}, cmp.Or(err, errors.NotFoundf("storage %q", r.PathValue("name")))
}

// addStorage can be repeated, as after a crash between its two writes.
func addStorage(_ io.Writer, r *http.Request, model *store.Store) error {
	machine, request := r.PathValue("machine"), state.StorageRequest{Kind: state.Filesystem, Provider: "rootfs", Size: 100 * state.MiB}
	_, err := model.AddStorage(r.Context(), store.StorageParams{Name: r.PathValue("name"), Machine: machine, Request: request})
	if err != nil && !errors.Is(err, errors.AlreadyExists) {
		return err
	}
	item, err := findStorage(r, model)
	if err != nil {
		return err
	}
	return model.AttachStorage(r.Context(), item.Ref, store.AttachmentParams{Machine: machine})
}

func destroyStorage(_ io.Writer, r *http.Request, model *store.Store) error {
	item, err := findStorage(r, model)
	if err != nil {
		return err
	}
	return model.RemoveStorage(r.Context(), item.Ref, state.Destroy)
}
