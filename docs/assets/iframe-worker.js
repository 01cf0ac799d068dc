// The search runs in a web worker, which a browser refuses to start from a folder. Run it in a frame there.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = document.createElement("iframe");
      this.frame.hidden = true;
      document.body.append(this.frame);

      const scope = this.frame.contentWindow;
      scope.postMessage = (data) => this.onmessage?.({ data });
      const script = scope.document.createElement("script");
      script.src = new URL(url, location.href);
      script.onerror = (event) => this.onerror?.(event);
      this.loaded = new Promise((resolve) => (script.onload = () => resolve(scope)));
      scope.document.head.append(script);
    }

    async postMessage(message) {
      const data = structuredClone(message);
      const scope = await this.loaded;
      scope.dispatchEvent(new MessageEvent("message", { data }));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
