// Draws each chart from the JSON inside it, and keeps the forms consistent with the page.

function drawChart(chart) {
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
  const axis = { automargin: true, fixedrange: true, zeroline: false, gridcolor: "#e8ebf0", ticklabelstandoff: 4 };
  const template = { layout: { xaxis: axis, yaxis: axis } };
  const baseLayout = {
    font: { family: getComputedStyle(chart).fontFamily, size: 12, color: "#5d6877" },
    margin: { l: 8, r: 16, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
  };
  Plotly.newPlot(chart, data, { template, ...baseLayout, ...layout }, { responsive: true, displayModeBar: false });
}

document.querySelectorAll(".chart").forEach(drawChart);

// The back-forward cache restores a page with its edited inputs, which its figures do not match.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

const currentTab = document.querySelector(".tabs [aria-current]");
if (currentTab) {
  const tabs = currentTab.parentElement;
  tabs.scrollLeft = currentTab.offsetLeft - tabs.clientWidth / 3;
}
