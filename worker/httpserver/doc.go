// Package httpserver runs an HTTP server as a worker. It is ready once it listens,
// lets open requests finish when it is stopped, and can be started again.
//
//	api := httpserver.Child("api", httpserver.Config{Addr: "127.0.0.1:8080", Handler: mux})
//	if err := supervisor.Add(api); err != nil {
//		log.Fatal(err)
//	}
//
// Set the child's Needs before adding it, if its handlers use a database or the like.
// A request's context has the values of the child's, so a handler can pass it to
// [worker.Value.Get] and [worker.Logger]. The server has stopped only when every
// handler has returned, so nothing that it needs is closed while one runs.
//
// A hijacked connection, such as a WebSocket, gets the same grace as a request, even if
// its handler has returned. To learn that the grace has begun, so as to send a close
// frame, call [net/http.Server.RegisterOnShutdown] in [Config.Configure].
package httpserver
