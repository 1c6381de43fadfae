// The "Tick all" checkbox of the inbox and the near misses, and the count of ticked titles.
const listTitleCheckboxes = () => [...document.querySelectorAll(".tick input")];

function updateSelectionControls() {
  const checkboxes = listTitleCheckboxes();
  const checkedCount = checkboxes.filter((checkbox) => checkbox.checked).length;
  const selectAll = document.getElementById("select-all");
  if (!selectAll) return;
  selectAll.checked = checkedCount === checkboxes.length;
  selectAll.indeterminate = checkedCount > 0 && !selectAll.checked;
  document.querySelector(".ticked-count").textContent = `${checkedCount} title${checkedCount === 1 ? "" : "s"}`;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") for (const checkbox of listTitleCheckboxes()) checkbox.checked = target.checked;
  updateSelectionControls();
});
document.addEventListener("htmx:finally:request", updateSelectionControls);
addEventListener("pageshow", updateSelectionControls);

// On a phone, the current child's tab may be outside the row of tabs.
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
