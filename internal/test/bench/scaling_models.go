package main

import (
	"context"
	"os"
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

// listHugeModelWork measures calls about small models beside one of 5,000 or 50,000 resources.
func listHugeModelWork() []work {
	directoryWork, postgresWork := work{name: "huge-model-directory"}, work{name: "huge-model-postgres"}
	for _, size := range []int{5_000, 50_000} {
		directoryWork.sides = append(directoryWork.sides, side{strconv.Itoa(size), func() []figure {
			path := must(os.MkdirTemp("", "bench"))
			defer func() { check(os.RemoveAll(path)) }()
			return measureHugeModel(must(boltstore.OpenDirectory(path, store.Config{Logger: quiet})), size)
		}})
		postgresWork.sides = append(postgresWork.sides, side{strconv.Itoa(size), onServer(func(url string) []figure {
			return measureHugeModel(connectDatabase(url), size)
		})})
	}
	if !pgtest.Installed() {
		return []work{directoryWork}
	}
	return []work{directoryWork, postgresWork}
}

// measureHugeModel gives elapsed times, since a database server may do much of the work.
func measureHugeModel(models store.Models, size int) (figures []figure) {
	ctx := context.Background()
	open := func(name string) *store.Store {
		return must(models.Open(ctx, store.Config{Model: state.Model{Name: name}}))
	}
	measure := func(name string, count int, run func(index int)) {
		durations := make([]float64, count)
		for index := range durations {
			durations[index] = milliseconds(timed(func() { run(index) }))
		}
		slices.Sort(durations)
		figures = append(figures, figure{"ms to " + name, durations[count/2]})
	}
	removeModel := func(name string) {
		s := open(name)
		check(s.RemoveModel(ctx))
		check(s.Close())
	}

	huge, resources := open("huge"), make([]store.Resource[int], size)
	for index, name := range namesOf(size) {
		resources[index].Name = name
	}
	must(must(store.Resources[int, int](huge, "things")).PutAll(ctx, resources))
	check(huge.Close())

	names := namesOf(9)
	measure("create a small model", len(names), func(index int) { check(open(names[index]).Close()) })
	measure("open and edit it", len(names), func(index int) {
		s := open(names[index])
		must(s.AddApplication(ctx, store.Application{Name: "web", Spec: imageOnly}))
		check(s.Close())
	})
	measure("list the models", 3, func(int) { must(models.ListModels(ctx)) })
	measure("remove and drop a small model", len(names), func(index int) {
		removeModel(names[index])
		check(models.DropModel(ctx, names[index]))
	})
	measure("open and remove the huge model", 1, func(int) { removeModel("huge") })
	measure("drop it", 1, func(int) { check(models.DropModel(ctx, "huge")) })
	check(models.Close())
	return figures
}
