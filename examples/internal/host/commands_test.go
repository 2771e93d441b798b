package host

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
)

var discard = slog.New(slog.DiscardHandler)

// runCommand runs the host's side of a command.
func runCommand(t *testing.T, h *host, route login.Route, request login.Request) (string, error) {
	var output strings.Builder
	err := h.listCommandHandlers()[route](t.Context(), request, &output)
	return output.String(), err
}

func TestEveryCommandNeedsTheTokenBeforeItsBodyIsRead(t *testing.T) {
	h := newHost(datadir.Directory{Store: newStore(t)}, nil, nil, discard)
	a := &api{logger: discard, token: state.NewSecret("right")}
	for route, run := range h.listCommandHandlers() {
		for _, token := range []string{"", "wrong"} {
			request, response := httptest.NewRequest(http.MethodPost, string(route), iotest.ErrReader(errors.New("read"))), httptest.NewRecorder()
			request.SetBasicAuth("", token)
			a.requireOwnerToken(t.Context(), run).ServeHTTP(response, request)
			assert.Equal(t, http.StatusUnauthorized, response.Code, route)
		}
	}
	_, err := runCommand(t, h, login.Rotate, login.Request{})
	assert.ErrorIs(t, err, errNoAgent)
}

func TestStatusThatWaitsFailsWhenTheHostStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := brokertest.NewFake()
		cloud.RequireFaultsFire(t)
		cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload})
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, webModel).watch()}, cloud)
		serving, stop := context.WithTimeout(t.Context(), 10*time.Minute)
		defer stop()

		body := fmt.Sprintf(`{"wait": %d}`, time.Hour)
		startTime, response := time.Now(), httptest.NewRecorder()
		(&api{logger: discard}).requireOwnerToken(serving, h.onStatus).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		assert.JSONEq(t, `{"done": true, "failure": "the host is stopping"}`, response.Body.String())
		assert.Equal(t, 10*time.Minute, time.Since(startTime))
	})
}

func TestFollowerTakesCommandsAndSaysWhereTheLogsAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startTwoReplicas(t)
		web := login.Request{Application: "web"}
		requireSuccess := func(r *testReplica, route login.Route, request login.Request) string {
			output, err := runCommand(t, r.host, route, request)
			require.NoError(t, err, route)
			return output
		}
		assert.Regexp(t, `^scale +web +from 1 to 3\n$`, requireSuccess(b, login.Plan, login.Request{File: []byte(modelWithScale(3))}))
		requireSuccess(b, login.Pause, web)
		assert.True(t, requireStatus(t, a.host).Applications["web"].Paused)
		requireSuccess(b, login.Resume, web)
		requireSuccess(b, login.Restart, web)
		assert.Regexp(t, `web +active +1/1 .*\n\nthis replica follows a\nmodel .* has converged`, requireSuccess(b, login.Status, login.Request{Wait: time.Minute}))

		require.NoError(t, a.cloud.Log("web", 0, "hello"))
		assert.Equal(t, "hello\n", requireSuccess(a, login.Logs, web))
		_, err := runCommand(t, b.host, login.Logs, web)
		require.ErrorContains(t, err, "run this command on a")
		_, err = runCommand(t, b.host, login.Confirm, login.Request{EditID: "any"})
		require.ErrorContains(t, err, "can confirm an edit: run this command on a")

		followed := make(chan error)
		go func() {
			followed <- a.onLogs(t.Context(), login.Request{Application: "web", Logs: broker.LogOptions{Follow: true}}, io.Discard)
		}()
		synctest.Wait()
		a.stop()
		require.ErrorContains(t, <-followed, "no longer leads")
		synctest.Sleep(failoverDelay)
		assert.Equal(t, "hello\n", requireSuccess(b, login.Logs, web))
	})
}

func TestBrokerMayHaveNoLogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, webModel).watch()}, brokertest.NewFake())
		synctest.Sleep(applyDelay)
		h.activeBroker.Store(&runningBroker{Broker: struct{ Broker }{}})
		_, err := runCommand(t, h, login.Logs, login.Request{Application: "web"})
		assert.ErrorContains(t, err, "cannot read logs")
	})
}

func TestPlanRefusesAnotherModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, webModel).watch()}, brokertest.NewFake())
		_, err := runCommand(t, h, login.Plan, login.Request{FileName: "new.yaml", File: []byte("model: blog\n" + webModel)})
		assert.Regexp(t, `^new.yaml: is model "blog".*another -data$`, err)
	})
}

func TestLogLinesHaveNoControlCharacters(t *testing.T) {
	var output strings.Builder
	printer := logPrinter{output: &output}
	for _, line := range []broker.LogLine{
		{Unit: "web-0", Text: "caf\u00e9\t\"a\\b\"\r"}, {Unit: "web-0", Text: "\x1b]0;title\a\rfake\x00\x7f"},
		{Unit: "web-1", Text: "\u009b2J \x9b \u202e"}, {Unit: "web-1"},
	} {
		require.NoError(t, printer.print(line))
	}
	assert.Equal(t, []string{
		"caf\u00e9\t\"a\\b\"", `\x1b]0;title\a\rfake\x00\x7f`, `web-1 | \u009b2J \x9b \u202e`, "web-1 | ", "",
	}, strings.Split(output.String(), "\n"))
}

func TestUnknownApplicationGetsAFewNames(t *testing.T) {
	names := strings.Fields("a b c d e f g h i j")
	assert.Equal(t, "it has none", describeNearestNames("x", nil))
	assert.Equal(t, "the nearest names are c, d, e, f, g, h", describeNearestNames("ex", names))
	assert.Equal(t, "the nearest names are e, f, g, h, i, j", describeNearestNames("z", names))
}
