//go:build linux || darwin

package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
)

// stack has every key that a stack needs. Its database is a web server that counts
// migrations and, like PostgreSQL, refuses a data directory that its group can write to.
const stack = header + `
  db:
    image: IMAGE
    user: 101:103
    init:
      - [sh, -c, 'test -d "$STORAGE_DATA/db" || mkdir -m 700 "$STORAGE_DATA/db"']
      - [sh, -c, 'cd "$STORAGE_DATA/db" && stat -c %a . | grep 700 && mkdir -p cgi-bin && cp "$FILES/migrate" cgi-bin && chmod 700 cgi-bin/migrate']
    files:
      migrate: |
        #!/bin/sh
        echo migrated >>$(STORAGE_DATA)/db/index.html
        printf 'Content-Type: text/plain\r\n\r\nok'
    command: [httpd, -f, -p, $(PORT), -h, $(STORAGE_DATA)/db]
    stop: {signal: INT, grace: 1s}
    ports: [80]
    storage:
      data: {size: 1MiB, attributes: {storage-class: CLASS}, on-remove: destroy}
  migrate:
    image: IMAGE
    user: 102:104
    job: true
    needs: [db]
    command: [wget, -O, "-", "http://$(DB_HOST):$(DB_PORT)/cgi-bin/migrate"]
  web:
    image: IMAGE
    user: 1000:1000
    needs: [db, migrate]
    update: stop-first
    min-ready: 1s
    secret-env: {DATABASE_URL: "http://$(DB_HOST):$(DB_PORT)/"}
    secret-files: {keys/token: s3cret}
    command: [sh, -c, 'wget -O /tmp/index.html "$DATABASE_URL" && cat "$FILES/keys/token" >>/tmp/index.html && exec httpd -f -p "$PORT" -h /tmp']
    stop: {grace: 1s}
    ports: [8080]
`

func TestPodsOfAWholeStackRunInARestrictedNamespace(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	c.NodeIP()
	pods := c.Admin.CoreV1().Pods(c.Namespace)
	_, err := c.Admin.CoreV1().Namespaces().Patch(t.Context(), c.Namespace, types.MergePatchType,
		[]byte(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	model := strings.NewReplacer("IMAGE", c.Image(), "CLASS", c.LocalVolumes(1)).Replace(stack)
	h.WriteModel(model)
	running := h.Start()
	status := running.WaitConverged()
	waitForPage(t, c, "http://"+status.Applications["web"].Units[0].Address+"/", "", "^migrated\ns3cret$")

	// The database's volume is mounted a second time, and the job's pod is cleaned up.
	running.Kill()
	require.NoError(t, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name in (db, migrate)"}))
	c.Eventually(func(collect *assert.CollectT) {
		db, err := pods.Get(t.Context(), "db-0", metav1.GetOptions{})
		require.NoError(collect, err)
		assert.Nil(collect, db.DeletionTimestamp)
	})
	running = h.Start("-cluster-domain", "cluster.local")
	status = running.Apply(strings.Replace(model, "s3cret", "renewed", 1))
	waitForPage(t, c, "http://"+status.Applications["web"].Units[0].Address+"/", "", "^migrated\nrenewed$")

	list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name"})
	require.NoError(t, err)
	events, err := pods.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	require.NoError(t, err)
	defer events.Stop()
	running.Apply(nothing)
	var order []string
	for event := range events.ResultChan() {
		pod := event.Object.(*corev1.Pod)
		step := pod.Labels["app.kubernetes.io/name"] + map[bool]string{false: " stops", true: " has gone"}[event.Type == watch.Deleted]
		if pod.DeletionTimestamp != nil && !slices.Contains(order, step) {
			order = append(order, step)
		}
		if step == "db has gone" {
			break
		}
	}
	assert.Equal(t, []string{"web stops", "web has gone", "db stops", "db has gone"}, order)
	waitForObjects(t, c)
	assert.Empty(t, claims(t, c))
	running.Stop(syscall.SIGTERM)
}
