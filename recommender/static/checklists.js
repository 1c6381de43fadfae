// The report's Print button. The content security policy forbids an inline handler.
document.addEventListener("click", ({ target }) => {
  if (target.id === "print") print();
});
