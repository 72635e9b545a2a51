// Sends a form again. The waiting page calls it with arguments in base64.
(/** @type {(target: string, type: string, body: string) => Promise<void>} */ async (target, type, body) => {
  const form = Object.assign(document.createElement("form"), { method: "post", hidden: true });
  const bytes = Uint8Array.from(atob(body), (char) => char.charCodeAt(0));
  // Turbo shows the waiting page at the address of the form's page.
  form.action = location.origin + atob(target) + location.hash;
  form.enctype = atob(type).split(";")[0];
  document.body.append(form);
  for (const [name, value] of await new Response(bytes, { headers: { "content-type": atob(type) } }).formData()) {
    const files = new DataTransfer();
    if (typeof value !== "string" && value.name) files.items.add(value);
    const field = typeof value === "string"
      ? Object.assign(document.createElement("textarea"), { value })
      : Object.assign(document.createElement("input"), { type: "file", files: files.files });
    // A field's name hides the form's method of that name.
    Element.prototype.append.call(form, Object.assign(field, { name }));
  }
  HTMLFormElement.prototype.submit.call(form);
})
